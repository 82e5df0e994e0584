"""What the output says about the Kubernetes version."""

from kubestow.api.versions import DEFAULT_VERSION, RELEASES, Version, features_of


def version_text(version: Version | None) -> str:
    return f"Kubernetes {version}" if version else f"Kubernetes {DEFAULT_VERSION} (assumed; see --kubernetes-version)"


def why_off(name: str, version: Version | None) -> str:
    """For a warning about input that uses a gate or a behaviour that is off: why, and which flag turns it on."""
    since = next((each for each in RELEASES if each > (version or DEFAULT_VERSION) and features_of(each)[name]), None)
    gate = f"--feature-gates {name}=true"
    if version:
        return f"{name} is off in Kubernetes {version}; if the cluster has it on, pass {gate}"
    fact = f"{name} is on from Kubernetes {since}" if since else f"{name} is off by default ({gate})"
    return f"{fact}, and the input has no version, so {DEFAULT_VERSION} is assumed; pass --kubernetes-version"
