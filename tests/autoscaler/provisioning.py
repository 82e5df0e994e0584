"""ProvisioningRequests as Kueue makes them and reads them."""

from tests.autoscaler.cloud import definition
from tests.lab import objects

GROUP = "autoscaling.x-k8s.io"
CHECK, ATOMIC = f"check-capacity.{GROUP}", f"best-effort-atomic-scale-up.{GROUP}"
CONSUMES = f"{GROUP}/consume-provisioning-request"


def request_definition():
    """With the checks that the API makes of any condition."""
    text = {"type": "string", "maxLength": 32768}
    fields = {"type": text, "message": text, "observedGeneration": {"type": "integer", "minimum": 0}}
    fields["status"] = text | {"enum": ["True", "False", "Unknown"]}
    fields["reason"] = text | {"pattern": "^[A-Za-z]+$"}
    fields["lastTransitionTime"] = text | {"format": "date-time"}
    condition = {"type": "object", "properties": fields, "required": sorted(fields.keys() - {"observedGeneration"})}
    status = {
        "conditions": {"type": "array", "items": condition},
        "provisioningClassDetails": {"type": "object", "additionalProperties": text, "maxProperties": 64},
    }
    body = definition("ProvisioningRequest", GROUP)
    [version] = body["spec"]["versions"]
    version |= {"name": "v1", "subresources": {"status": {}}}
    version["schema"]["openAPIV3Schema"]["properties"] = {"status": {"type": "object", "properties": status}}
    return body


def pod_template(name, limits, **spec):
    template = {"metadata": {}, "spec": objects.pod(name, limits, **spec)["spec"]}
    return {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}, "template": template}


def request(name, kind, counts, **parameters):
    """`counts` is by the name of a PodTemplate."""
    pod_sets = [{"podTemplateRef": {"name": template}, "count": count} for template, count in counts.items()]
    spec = {"provisioningClassName": kind, "podSets": pod_sets, "parameters": parameters}
    return {"apiVersion": f"{GROUP}/v1", "kind": "ProvisioningRequest", "metadata": {"name": name}, "spec": spec}


def deciding_condition(body):
    """Its type, reason and message. Kueue's admission check acts on the first of these that is true."""
    conditions = {each["type"]: each for each in body.get("status", {}).get("conditions", ())}
    for kind in ("Failed", "CapacityRevoked", "BookingExpired", "Provisioned", "Accepted"):
        if conditions.get(kind, {}).get("status") == "True":
            told = conditions["Provisioned" if kind == "Accepted" else kind]
            return kind, told["reason"], told["message"]
    return None, "", ""
