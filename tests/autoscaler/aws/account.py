"""A stand-in for AWS on loopback: moto's server, behind a proxy that adds what moto lacks.

The proxy owns each group's desired capacity and has moto launch and terminate one instance at a time. It adds slow and
failed launches, scaling activities, zones and AZRebalance, the size limits, throttling, lost answers, and the shipped
IAM policy. It shares nothing with the product.
"""

import base64
import http.client
import json
import os
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qsl
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import boto3

CLUSTER, REGION, ZONE = "lab", "us-east-1", "us-east-1a"
DISCOVERY = f"asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/{CLUSTER}"
TAGS = {"k8s.io/cluster-autoscaler/enabled": "true", f"k8s.io/cluster-autoscaler/{CLUSTER}": "owned"}
TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"
POLICY = json.loads((Path(__file__).parents[3] / "deploy/aws/iam-policy.json").read_text().replace("CLUSTER", CLUSTER))
NO_CAPACITY = "We currently do not have sufficient capacity in the Availability Zone you requested."
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_REGION": REGION,
    "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
}
_XMLNS = "http://autoscaling.amazonaws.com/doc/2011-01-01/"
ElementTree.register_namespace("", _XMLNS)


def node_config(kubelet, flags=()):
    """User data as for Amazon Linux 2023."""
    spec = {"kubelet": {"config": kubelet, "flags": list(flags)}}
    config = json.dumps({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})
    head = (
        'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="B"\n\n--B\nContent-Type: application/node.eks.aws'
    )
    return base64.b64encode(f"{head}\n\n{config}\n\n--B--\n".encode()).decode()


class Refusal(Exception):
    """A status, a code and a message."""


@dataclass
class Asg:
    name: str
    tags: dict
    zones: list
    least: int
    most: int
    desired: int = 0
    stock: int = 1000
    launch_seconds: float = 0
    suspended: tuple = ()
    instances: dict = field(default_factory=dict)
    """Their zones by ID, the oldest first."""
    ending: dict = field(default_factory=dict)
    """When each was terminated."""
    activities: list = field(default_factory=list)
    chosen: list = field(default_factory=list)
    """The instances that AWS itself has picked to terminate."""
    made: int = 0

    @property
    def staying(self):
        return [each for each in self.instances if each not in self.ending]


class Account:
    """For use in `with`, which points the SDK of this process and of its children at the proxy. `step` moves AWS on.

    `faults[action]` lists what happens to its next calls: None, "throttled", "contended", "lost" (the call has its
    effect, and the connection is closed), "failed" (the same, with a 500), or a function to call first.
    """

    ending_seconds, page_size = 0, 100

    def __init__(self):
        self.groups, self.calls, self.faults, self.lock = {}, Counter(), defaultdict(list), threading.RLock()
        self.launched = self.ended = lambda group, id: None
        self.denied, self._stack = set(), ExitStack()

    def __enter__(self):
        own = {k: v for k, v in os.environ.items() if not (k.startswith("AWS_") or k.lower().endswith("_proxy"))}
        self._stack.enter_context(patch.dict(os.environ, own | ENVIRONMENT, clear=True))
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
        from werkzeug.serving import make_server

        quiet = type("Quiet", (MotoRequestHandler,), {"log": lambda *_: None})
        moto = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), True, request_handler=quiet)
        proxy = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        for server in (moto, proxy):
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            self._stack.callback(server.server_close)
            self._stack.callback(server.shutdown)
        self._moto_port = moto.server_port
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.server_port}"
        session, url = boto3.Session(region_name=REGION), f"http://127.0.0.1:{moto.server_port}"
        self.asg, self.ec2, self.eks = (
            session.client(each, endpoint_url=url) for each in ("autoscaling", "ec2", "eks")
        )
        self._stack.callback(self.clear)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def clear(self):
        for name in self.groups:
            self.asg.delete_auto_scaling_group(AutoScalingGroupName=name)
        for each in (self.groups, self.calls, self.faults, self.denied):
            each.clear()

    def launch_template(self, instance_type, **data):
        data = {"ImageId": "ami-12345678", "InstanceType": instance_type} | data
        made = self.ec2.create_launch_template(LaunchTemplateName=f"lt-{uuid.uuid4()}", LaunchTemplateData=data)
        return {"LaunchTemplateId": made["LaunchTemplate"]["LaunchTemplateId"], "Version": "$Latest"}

    def add(self, name, launch=None, *, tags=TAGS, zones=(ZONE,), least=0, most=10, **state):
        """`launch` is a launch template, or else the parameters that say what the group launches."""
        launch = launch or self.launch_template("m5.large")
        self.asg.create_auto_scaling_group(
            AutoScalingGroupName=name,
            MinSize=0,
            MaxSize=most,
            DesiredCapacity=0,
            AvailabilityZones=list(zones),
            Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
            **({"LaunchTemplate": launch} if "Version" in launch else launch),
        )
        with self.lock:
            group = self.groups[name] = Asg(name, tags, list(zones), least, most, **state)
            self.step()
        return group

    def manage(self, name, **fields):
        """Make a managed node group, and return the tags of its Auto Scaling group."""
        role = "arn:aws:iam::123456789012:role/lab"
        if CLUSTER not in self.eks.list_clusters()["clusters"]:
            self.eks.create_cluster(name=CLUSTER, roleArn=role, resourcesVpcConfig={})
        self.eks.create_nodegroup(clusterName=CLUSTER, nodegroupName=name, subnets=["s"], nodeRole=role, **fields)
        return TAGS | {"eks:cluster-name": CLUSTER, "eks:nodegroup-name": name}

    # What AWS does by itself

    def step(self):
        with self.lock:
            for group in self.groups.values():
                for id in [id for id, at in group.ending.items() if time.monotonic() - at >= self.ending_seconds]:
                    self.ended(group, id)
                    self.asg.terminate_instance_in_auto_scaling_group(
                        InstanceId=id, ShouldDecrementDesiredCapacity=True
                    )
                    del group.instances[id], group.ending[id]
                self._scale(group)

    def _scale(self, group):
        running = [each for each in group.activities if each["StatusCode"] == "InProgress"]
        for _ in range(0 if "Launch" in group.suspended else group.desired - len(group.staying) - len(running)):
            running.append(self._note(group, "Launching a new EC2 instance", "InProgress"))
        for activity in running:
            if (datetime.now(UTC) - activity["StartTime"]).total_seconds() >= group.launch_seconds:
                self._finish(group, activity)
        sizes = self._sizes(group)
        if "AZRebalance" not in group.suspended and max(sizes.values()) - min(sizes.values()) > 1:
            self._finish(group, self._note(group, "Launching a new EC2 instance", "InProgress"))
        while len(group.staying) > group.desired:
            sizes = self._sizes(group)
            group.chosen.append(max(group.staying, key=lambda id: sizes[group.instances[id]]))
            self._terminate(group, group.chosen[-1])

    def _sizes(self, group):
        return {zone: sum(group.instances[id] == zone for id in group.staying) for zone in group.zones}

    def _finish(self, group, activity):
        if len(group.instances) >= group.stock:
            described = f"Launching a new EC2 instance.  Status Reason: {NO_CAPACITY}"
            activity |= {"StatusCode": "Failed", "StatusMessage": NO_CAPACITY, "Description": described}
            return
        self.asg.set_desired_capacity(AutoScalingGroupName=group.name, DesiredCapacity=len(group.instances) + 1)
        [found] = self.asg.describe_auto_scaling_groups(AutoScalingGroupNames=[group.name])["AutoScalingGroups"]
        [id] = {each["InstanceId"] for each in found["Instances"]} - group.instances.keys()
        group.instances[id] = min(group.zones, key=self._sizes(group).get)
        group.made += 1
        activity |= {"StatusCode": "Successful", "Description": f"Launching a new EC2 instance: {id}"}
        self.launched(group, id)

    def _terminate(self, group, id):
        group.ending[id] = time.monotonic()
        self._note(group, f"Terminating EC2 instance: {id}", "Successful")

    def _note(self, group, description, status):
        activity = {"ActivityId": uuid.uuid4(), "AutoScalingGroupName": group.name, "Cause": "a request"}
        activity |= {"StartTime": datetime.now(UTC), "Description": description, "StatusCode": status}
        group.activities.insert(0, activity)
        return activity

    # What it answers

    def answer(self, method, path, headers, body):
        """A status and a body, or None for no answer."""
        service, ask = headers["Authorization"].split("/")[3], dict(parse_qsl(body.decode()))
        action = ask.get("Action") or ("DescribeNodegroup" if "/node-groups/" in path and method == "GET" else path)
        with self.lock:
            self.calls[action] += 1
            fault = self.faults[action].pop(0) if self.faults[action] else None
            try:
                if callable(fault):
                    fault()
                if fault == "throttled":
                    raise Refusal(*_THROTTLED[service], "Rate exceeded")
                if fault == "contended":
                    raise Refusal(500, "ResourceContention", "You already have a pending update")
                self._authorize(f"{service}:{action}", ask, path)
                if own := getattr(self, f"_{action}", None):
                    result = f"<{action}Result>{own(ask)}</{action}Result>"
                    answer = 200, f'<{action}Response xmlns="{_XMLNS}">{result}</{action}Response>'
                else:
                    body = body.replace(b"MaxRecords=100", b"MaxRecords=%d" % self.page_size)
                    answer = self._relay(method, path, headers, body)
                    answer = (200, self._with_own_state(answer[1])) if action == "DescribeAutoScalingGroups" else answer
                if fault == "failed":
                    raise Refusal(500, "InternalFailure", "An internal error occurred")
            except Refusal as refusal:
                return refusal.args[0], _ERRORS[service].format(*refusal.args[1:])
        return None if fault == "lost" else answer

    def _relay(self, method, path, headers, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._moto_port)
        connection.request(method, path, body, dict(headers) | {"Content-Length": len(body)})
        with connection.getresponse() as answer:
            return answer.status, answer.read().decode()

    def _authorize(self, action, ask, path):
        group = self._group_of(ask) if action.startswith(("autoscaling:Set", "autoscaling:Terminate")) else None
        context = {f"aws:ResourceTag/{key}": value for key, value in (group.tags if group else {}).items()}
        resource = "arn:aws:eks:{}:123456789012:nodegroup/{}/{}/id".format(
            REGION, *[*path.split("/"), "", "", ""][2:5:2]
        )
        if action in self.denied or not any(
            action in each["Action"]
            and fnmatchcase(resource, each["Resource"])
            and each.get("Condition", {"StringLike": {}})["StringLike"].keys() <= context.keys()
            for each in POLICY["Statement"]
        ):
            raise Refusal(403, "AccessDenied", f"not authorized to perform: {action}")

    def _group_of(self, ask):
        for group in self.groups.values():
            if group.name == ask.get("AutoScalingGroupName") or ask.get("InstanceId") in group.instances:
                return group
        raise Refusal(400, "ValidationError", "not found")

    def _resize(self, group, size):
        if not group.least <= size <= group.most:
            raise Refusal(400, "ValidationError", f"New SetDesiredCapacity value {size} is outside the group's limits")
        group.desired = size

    def _SetDesiredCapacity(self, ask):
        self._resize(self._group_of(ask), int(ask["DesiredCapacity"]))
        return ""

    def _TerminateInstanceInAutoScalingGroup(self, ask):
        """Like any write without a token, it lowers the size again if it is sent twice."""
        group = self._group_of(ask)
        self._resize(group, group.desired - (ask["ShouldDecrementDesiredCapacity"] == "true"))
        self._terminate(group, ask["InstanceId"])
        return ""

    def _DescribeScalingActivities(self, ask):
        """In pages of two, as an answer may have fewer items than were asked for."""
        start, group = int(ask.get("NextToken", 0)), self._group_of(ask)
        ordered = sorted(group.activities, key=lambda each: each["StatusCode"] != "InProgress")
        members = (
            "".join(f"<{key}>{escape(str(value))}</{key}>" for key, value in each.items())
            for each in ordered[start : start + 2]
        )
        more = f"<NextToken>{start + 2}</NextToken>" * (start + 2 < len(ordered))
        return f"<Activities>{''.join(f'<member>{each}</member>' for each in members)}</Activities>{more}"

    def _with_own_state(self, text):
        root, spaces = ElementTree.fromstring(text), {"": _XMLNS}

        def put(parent, name, value):
            found = parent.find(name, spaces)
            (ElementTree.SubElement(parent, f"{{{_XMLNS}}}{name}") if found is None else found).text = str(value)

        for each in root.iterfind(".//AutoScalingGroups/member", spaces):
            if not (group := self.groups.get(each.findtext("AutoScalingGroupName", None, spaces))):
                continue
            put(each, "DesiredCapacity", group.desired)
            put(each, "MinSize", group.least)
            put(each, "SuspendedProcesses", "")
            for name in group.suspended:
                put(ElementTree.SubElement(each.find("SuspendedProcesses", spaces), "member"), "ProcessName", name)
            for instance in each.iterfind("Instances/member", spaces):
                id = instance.findtext("InstanceId", None, spaces)
                put(instance, "AvailabilityZone", group.instances[id])
                put(instance, "LifecycleState", "Terminating:Wait" if id in group.ending else "InService")
        return ElementTree.tostring(root, "unicode")


_THROTTLED = {"autoscaling": (400, "Throttling"), "ec2": (503, "RequestLimitExceeded"), "eks": (429, "Throttling")}
_ERRORS = {
    "autoscaling": "<ErrorResponse><Error><Code>{}</Code><Message>{}</Message></Error></ErrorResponse>",
    "ec2": "<Response><Errors><Error><Code>{}</Code><Message>{}</Message></Error></Errors></Response>",
    "eks": '{{"__type": "{}", "message": "{}"}}',
}


def _handler(account):
    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if answer := account.answer(self.command, self.path, self.headers, body):
                self.send_response(answer[0])
                self.send_header("Content-Length", str(len(data := answer[1].encode())))
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST = relay

        def log_message(self, *_):
            pass

    return Proxy
