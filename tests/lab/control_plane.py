"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import http.client
import json
import secrets

from tests.lab.client import ApiError, Client
from tests.lab.pki import Authority
from tests.lab.programs import VERSION, program
from tests.lab.sandbox import Sandbox, free_port

NOT_UP = (OSError, http.client.HTTPException, ApiError)
RBAC = "rbac.authorization.k8s.io"


def switches(settings):
    return ",".join(f"{name}={str(value).lower()}" for name, value in settings.items())


class ControlPlane(Sandbox):
    """A cluster without nodes, ready once entered. `api` is its administrator's client.

    `controllers` starts kube-controller-manager: True for its default set, or a list of names. The admission plugins
    that depend on it are then on too. `flags` are added to kube-apiserver's.
    """

    service_address = "10.96.0.1"

    def __init__(self, *, feature_gates=None, runtime_config=None, controllers=False, flags=(), version=VERSION):
        super().__init__()
        self.version, self.feature_gates = version, feature_gates or {}
        self._runtime_config, self._controllers, self._flags = runtime_config or {}, controllers, flags

    def __enter__(self):
        super().__enter__()
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self):
        self.authority = Authority(self.directory)
        self._serving = self.authority.issue("lab-server", addresses=["127.0.0.1", self.service_address])
        self._signing = self.authority.issue("service-accounts")
        self.port, self.token = free_port(), secrets.token_hex(16)
        self.url = f"https://127.0.0.1:{self.port}"
        self.api = self.client(self.token)
        self.kubeconfig = self.env["KUBECONFIG"] = self.write_kubeconfig({"token": self.token})
        self._start_etcd()
        self.apiserver = self.spawn(self.program("kube-apiserver"), *self._apiserver_flags(), *self._flags)
        self.wait_until_ready()
        if self._controllers:
            self._start_controller_manager()

    def program(self, name):
        return program(name, self.version)

    def _start_etcd(self):
        data = self.scratch("etcd")
        data.mkdir()
        self.run("mount", "-t", "tmpfs", "tmpfs", data)
        self.etcd_url, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self.etcd = self.spawn(
            program("etcd"),
            f"--data-dir={data}/data",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=200",
            env={"ETCD_UNSUPPORTED_ARCH": "arm64"},
        )
        self.etcd.wait_for(lambda: Client(self.etcd_url).request("GET", "/health"), "etcd", ignore=NOT_UP)

    def _apiserver_flags(self):
        tokens = self.scratch("tokens.csv")
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        to_kubelets = self.authority.issue("kube-apiserver", group="system:masters")
        needing_controllers = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
        return [
            f"--etcd-servers={self.etcd_url}",
            *self._serving_flags(self.port),
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--token-auth-file={tokens}",
            f"--client-ca-file={self.authority.certificate}",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged",
            f"--service-account-key-file={self._signing.certificate}",
            f"--service-account-signing-key-file={self._signing.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--kubelet-client-certificate={to_kubelets.certificate}",
            f"--kubelet-client-key={to_kubelets.key}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--runtime-config={switches(self._runtime_config)}",
            f"--disable-admission-plugins={'' if self._controllers is True else needing_controllers}",
        ]

    def _serving_flags(self, port):
        return [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self._serving.certificate}",
            f"--tls-private-key-file={self._serving.key}",
            f"--feature-gates={switches(self.feature_gates)}",
        ]

    def wait_until_ready(self):
        def ready():
            return self.api.request("GET", "/readyz") and self.api.request("GET", "/api/v1/namespaces/default")

        self.apiserver.wait_for(ready, "kube-apiserver", ignore=NOT_UP, interval=0.1)

    def restart_apiserver(self):
        """Kill it and start it again. For a longer outage: `apiserver.kill()` first."""
        self.apiserver.restart()
        self.wait_until_ready()

    def compact(self):
        """Make etcd forget its history. The API server's watch cache keeps its own until it restarts."""
        etcd = Client(self.etcd_url)
        revision = etcd.request("POST", "/v3/kv/range", {"key": "AA=="})["header"]["revision"]
        etcd.request("POST", "/v3/kv/compaction", {"revision": revision, "physical": True})

    def _start_controller_manager(self):
        self.controller_manager = self.spawn(
            self.program("kube-controller-manager"),
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={'*' if self._controllers is True else ','.join(self._controllers)}",
            f"--root-ca-file={self.authority.certificate}",
            f"--service-account-private-key-file={self._signing.key}",
            f"--feature-gates={switches(self.feature_gates)}",
            f"--flex-volume-plugin-dir={self.scratch('flex')}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        )
        if self._controllers is True:
            needed = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")]
            self.controller_manager.wait_for(lambda: all(self.api.get(*each) for each in needed), "the controllers")

    def scheduler(self, configuration=None, *, flags=()):
        """Start kube-scheduler with these KubeSchedulerConfiguration fields, and wait until its caches are filled.

        The result is a Process (`log`, `output()`, `kill()`, usable in `with`) that also has `metrics()`.
        """
        file, port = self.scratch("scheduler.json"), free_port()
        defaults = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
        }
        connection = {"clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000}}
        file.write_text(json.dumps(defaults | (configuration or {}) | connection))
        process = self.spawn(
            self.program("kube-scheduler"),
            f"--config={file}",
            *self._serving_flags(port),
            "--authorization-always-allow-paths=/healthz,/readyz,/metrics",
            *flags,
        )
        client = Client(f"https://127.0.0.1:{port}", self.authority.context())
        process.metrics = client.metrics
        ready = "/readyz" if self.minor >= 31 else "/healthz"
        process.wait_for(lambda: client.request("GET", ready), "kube-scheduler", ignore=NOT_UP)
        return process

    @property
    def minor(self):
        return int(self.version.split(".")[1])

    def client(self, token):
        return Client(self.url, self.authority.context(), token)

    def kubectl(self, *arguments, **options):
        return self.run(self.program("kubectl"), *arguments, **options)

    def write_kubeconfig(self, user):
        """A kubeconfig file for this cluster, with the given `user` fields."""
        cluster = {"server": self.url, "certificate-authority": str(self.authority.certificate)}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        file = self.scratch("kubeconfig")
        file.write_text(json.dumps(content))
        return file

    def token_for(self, account, namespace="default", *, rules=None, pod=None):
        """A token of a ServiceAccount, which is made if need be and given the cluster-wide RBAC `rules`.

        With `pod`, a name, the token is bound to that pod and carries the name of its node.
        """
        if not self.api.get("ServiceAccount", account, namespace):
            metadata = {"name": account, "namespace": namespace}
            self.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        if rules:
            self._grant(account, namespace, rules)
        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
        path = self.api.path("ServiceAccount", account, namespace, "token")
        return self.api.request("POST", path, {"spec": {"expirationSeconds": 86400, **bound}})["status"]["token"]

    def kubeconfig_for(self, account, namespace="default", **options):
        """A kubeconfig file that logs in with `token_for`."""
        return self.write_kubeconfig({"token": self.token_for(account, namespace, **options)})

    def _grant(self, account, namespace, rules):
        name = f"{account}-{secrets.token_hex(4)}"
        common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
        # The marker is a right that only this role gives, so it shows when the authorizer has caught up.
        marker = {"nonResourceURLs": [f"/{name}"], "verbs": ["get"]}
        self.api.create(common | {"kind": "ClusterRole", "rules": [*rules, marker]})
        binding = {
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        }
        self.api.create(common | binding)
        user = f"system:serviceaccount:{namespace}:{account}"
        review = {"spec": {"user": user, "nonResourceAttributes": {"path": f"/{name}", "verb": "get"}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        self.apiserver.wait_for(lambda: self.api.request("POST", path, review)["status"]["allowed"], "the role")
