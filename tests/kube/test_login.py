import os
import sys
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kubestow.api.errors import InputError
from kubestow.kube.errors import LoginFailed
from kubestow.kube.kubeconfig import choose
from kubestow.kube.login import log_in


def kubeconfig(cluster=None, user=None, name="a", namespace=None):
    return yaml.safe_dump(
        {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": "me", "namespace": namespace}}],
            "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"} | (cluster or {})}],
            "users": [{"name": "me", "user": user}],
        }
    )


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config"


async def test_the_first_file_to_define_a_name_wins_and_its_paths_start_there(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "token").write_text(f"token-{name}")
        (tmp_path / name / "config").write_text(kubeconfig(user={"tokenFile": "token"}, name=name, namespace=name * 2))
    (tmp_path / "empty").touch()
    listed = [str(tmp_path / each) for each in ("missing", "empty", "a/config", "b/config")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(listed))
    current, other = log_in(), log_in(context="b")
    assert (current.url, current.namespace) == ("https://a.invalid", "aa")
    assert (other.url, other.namespace) == ("https://b.invalid", "bb")
    assert (await other.credentials()).headers == (("Authorization", "Bearer token-a"),)
    with pytest.raises(InputError, match=r"there is no context 'c' \(found: a, b\)"):
        log_in(context="c")


def test_a_mistyped_kubeconfig_variable_does_not_fall_back_to_the_pods_cluster(file, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(file))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "cluster.invalid")
    with pytest.raises(InputError, match="no kubeconfig found"):
        log_in()


def test_a_user_without_a_home_can_log_in(file, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    file.write_text(kubeconfig())
    assert log_in(file).url == "https://a.invalid"


@pytest.mark.parametrize(
    ("content", "want"),
    [
        ("users:\n- token: secret: b", "config:2: not valid YAML$"),
        ("- a list", "Expected `object`"),
        ("", "no current-context"),
        ("a: &loop [*loop]", "nested too deeply"),
        (kubeconfig({"server": 5}), r"cluster 'a': Expected `str`, got `int` - at `\$.server`"),
        (kubeconfig({"server": "https://a.invalid:port"}), "not an https URL"),
        (kubeconfig({"certificate-authority": "absent.crt"}), "cannot read .*absent.crt"),
        (kubeconfig({"certificate-authority-data": "bm8="}), "not a PEM certificate"),
        (kubeconfig({"certificate-authority-data": "bm8=", "insecure-skip-tls-verify": True}), "cannot both be set"),
        (kubeconfig({"proxy-url": "socks5://proxy.invalid"}), "SOCKS proxies are not supported"),
        (kubeconfig(user={"auth-provider": {"name": "oidc"}}), "auth-provider is not supported"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_kubeconfig_is_named_with_its_fault(file, content, want):
    file.write_text(content)
    with pytest.raises(InputError, match=want):
        log_in(file)


@given(st.data())
def test_a_damaged_kubeconfig_works_or_is_an_input_error(tmp_path_factory, data):
    whole = kubeconfig({"insecure-skip-tls-verify": True}, {"token": "t"}).encode()
    cut = data.draw(st.integers(0, len(whole)))
    file = tmp_path_factory.getbasetemp() / "damaged"
    file.write_bytes(whole[:cut] + data.draw(st.binary(max_size=4)) + whole[cut + data.draw(st.integers(0, 20)) :])
    with suppress(InputError):
        assert log_in(file).url.startswith("https://")


@pytest.mark.parametrize(
    ("plugin", "want"),
    [
        ({"command": "./absent", "installHint": "Install it."}, "cannot run .*absent: No such file.*\nInstall it."),
        ({"args": ["-c", "exit(3)"]}, "ended with status 3"),
        ({"args": ["-c", "print('hello')"]}, "printed no ExecCredential"),
        ({"args": ["-c", "print('{\"status\": {}}')"]}, "neither a token nor a certificate"),
        ({"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
async def test_a_failed_exec_plugin_is_an_error_not_an_anonymous_login(file, monkeypatch, plugin, want):
    monkeypatch.setattr(sys, "stdin", None)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable} | plugin
    file.write_text(kubeconfig(user={"exec": plugin}))
    with pytest.raises(LoginFailed, match=want):
        await log_in(file).credentials()


@pytest.mark.parametrize(
    ("cluster", "want"),
    [
        ({"server": "https://far.invalid"}, "http://proxy.invalid:3128"),
        ({"server": "https://api.near.invalid"}, None),
        ({"server": "https://192.0.2.1:443"}, None),
        ({"server": "https://127.0.0.1:6443"}, None),
        ({"server": "https://api.near.invalid", "proxy-url": "http://own.invalid"}, "http://own.invalid"),
    ],
)
def test_the_proxy_is_chosen_as_kubectl_chooses_it(file, monkeypatch, cluster, want):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", ".near.invalid,192.0.2.0/24")
    file.write_text(kubeconfig(cluster | {"insecure-skip-tls-verify": True}))
    assert log_in(file).proxy == want


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*.near.invalid", "api.near.invalid", True),
        ("*.near.invalid", "near.invalid", False),
        ("near.invalid", "api.near.invalid", True),
        ("near.invalid", "linear.invalid", False),
        ("other.invalid, NEAR.invalid:443", "near.invalid", True),
        ("near.invalid:443", "near.invalid:6443", False),
        ("other.invalid,*", "near.invalid", True),
        ("other.invalid,*", "192.0.2.1", True),
        ("192.0.2.1:443", "192.0.2.1", True),
        ("2.1", "192.0.2.1", False),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        (",", "near.invalid", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(file, monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    file.write_text(kubeconfig({"server": f"https://{host}", "insecure-skip-tls-verify": True}))
    assert (log_in(file).proxy is None) == direct


async def test_the_last_token_stays_in_use_while_its_file_is_gone(file, tmp_path):
    file.write_text(kubeconfig(user={"tokenFile": "token"}))
    login = log_in(file)
    with pytest.raises(LoginFailed, match="cannot read"):
        await login.credentials()
    (tmp_path / "token").write_text("first\n")
    first = await login.credentials()
    (tmp_path / "token").unlink()
    assert (await login.credentials(rejected=first)).headers == (("Authorization", "Bearer first"),)


async def test_a_context_whose_user_is_not_defined_is_anonymous(file):
    file.write_text(kubeconfig(user={"token": "t"}).replace("user: me", "user: nobody"))
    assert (await log_in(file).credentials()).headers == ()


def test_base64_may_be_wrapped(file):
    file.write_text(kubeconfig({"certificate-authority-data": "b25l\r\nIHR3\nbw==\n"}))
    assert choose([file], None).server.certificate_authority_data == b"one two"
