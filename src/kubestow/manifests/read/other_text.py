"""Text that holds no manifests: kubectl's output for people, and other programs' files in a folder."""

import re

_START = 1 << 14
_API_VERSION = rb"""["']?apiVersion["']?\s*:\s*["']?([\w.-]+/)?v\d"""
_PASTED = rb"(?:[ \t]*(?:[#`].*|.*\b(?:kubectl|oc|k) +[-a-z].*)?\r?\n)*+[ \t]*"
"""What comes before the output: blank lines, comments, a Markdown fence, the command itself."""

_TABLE = _PASTED + rb"((?:NAMESPACE|NAME|NODE|POD|LAST SEEN)(?: {2,}|\t)[A-Z].*)"
_ROWS = _PASTED + rb"(?:[\w./-]+[ \t]+){1,2}((?:Not)?Ready[\w,]*|\d+/\d+)[ \t]+\S"
_DESCRIPTION = _PASTED + (
    rb"(?:Name:(?: {2,}|\t|.*\n(?:Roles|Namespace):)|Allocated resources:|Non-terminated Pods:"
    rb"|(?:Capacity|Allocatable|Conditions|Events):\s*\n\s+(?:Type |[\w./-]+: {2,}))"
)
_KUBECTL_ERROR = rb"\s*(error: |Error from server|Unable to connect|The connection to the server|No resources found).*"
_KINDS = {
    rb"\bROLES\b|^Roles:|CPU ?[%(]+%?\)? |Allocat(ed|able)|Non-terminated|^Capacity:|^\S+\s+(Not)?Ready": "nodes,pods",
    rb"\bUP-TO-DATE\b|^StrategyType:": "deployments",
    rb"\bRESTARTS\b|^Node:|^\S+\s+\d+/\d+": "pods",
}


def kubectl_output(text: bytes) -> str | None:
    """If kubectl has printed this for people, what it is and what to run instead."""
    text = text[:_START]
    if message := re.match(_KUBECTL_ERROR, text):
        return f"this is an error message: {message[0].strip()[:200].decode(errors='replace')}"
    if re.match(_PASTED + rb"(apiVersion:|kind:|---|[{\[])", text):
        return None
    if re.match(_TABLE, text) or re.match(_ROWS, text):
        what = "table"
    elif re.match(_DESCRIPTION, text):
        what = "`describe`"
    else:
        return None
    kinds = next((kinds for sign, kinds in _KINDS.items() if re.search(sign, text, re.MULTILINE)), "nodes,pods")
    return (
        f"this is kubectl's {what} output; use `kubectl get` with `-o json` or `-o yaml`, "
        f"as in `kubectl get {kinds} -A -o json`, or run `kubestow snapshot`"
    )


def is_foreign(text: bytes) -> bool:
    """Whether a file that cannot be read shows no sign of being meant as Kubernetes objects."""
    if not re.search(rb"""["']?\bmetadata["']?\s*:""", text):
        return not re.match(rb"(#.*\n|\s|---|\{)*+" + _API_VERSION, text) and not re.search(rb"(?m)^kind:", text)
    return not re.search(_API_VERSION + rb"""|\bkind["']?\s*:\s*["']?[A-Z]|\bresourceVersion\b""", text)
