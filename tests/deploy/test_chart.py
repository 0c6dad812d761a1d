"""What the Helm chart renders and refuses, and what a real API server makes of it."""

import json
import re

import pytest
import yaml
from harness import PROJECT, run, wait_for
from kube import CHART, DEADLINE_S, Release, control_plane, example, helm

SCHEMA = json.loads((CHART / "values.schema.json").read_text())["definitions"]
VARIANTS = {"defaults": []} | {
    file.stem: example(file.stem) for file in sorted((CHART / "examples").iterdir())
}
# The chart gives these itself, or they make no sense in a pod.
NOT_FOR_USERS = {
    *("port", "api-key", "hf-token", "cluster-listen", "cluster-key-file", "router"),
    *("probe-listen", "nnodes", "node-rank", "master-addr", "master-port", "headless"),
    *("gpu", "cpu-workers", "kv-listen", "kv-advertise", "dry-run", "devices"),
}
PLACEMENT = {
    "podLabels": {"team": "a"},
    "podAnnotations": {"k8s.v1.cni.cncf.io/networks": "roce"},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]
            }
        }
    },
    "topologySpreadConstraints": [
        {
            "maxSkew": 1,
            "topologyKey": "zone",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"team": "a"}},
        }
    ],
    "priorityClassName": "high",
    "runtimeClassName": "nvidia",
}


def render(values=None, words=()):
    """By kind and name."""
    result = helm("template", "baton", CHART, *words, values=values)
    assert result.returncode == 0, result.stderr
    found = filter(None, yaml.safe_load_all(result.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def pod_of(objects, name):
    return (objects.get(("Deployment", name)) or objects["StatefulSet", name])["spec"]["template"]


def container_of(objects, name):
    return pod_of(objects, name)["spec"]["containers"][0]


@pytest.mark.parametrize("words", VARIANTS.values(), ids=VARIANTS)
def test_helm_finds_no_fault(words):
    result = helm("lint", "--strict", CHART, *words)
    assert result.returncode == 0, result.stdout


def test_the_chart_has_the_programs_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] in run("baton", "--version").stdout.split()


@pytest.mark.parametrize(
    "command, group",
    [("baton router", "routerFlags"), ("prefilld", "workerFlags"), ("decoded", "workerFlags")],
)
def test_the_schema_has_the_programs_flags_choices_and_bounds(command, group):
    schema = SCHEMA["modelFlags"]["properties"] | SCHEMA[group]["properties"]
    own_tables = run(*command.split(), "--help=markdown").stdout.split("### Of vLLM's")[0]
    rows = re.findall(r"^\| `--(\[no-\])?([\w-]+)(?:, [\w-]+)* ?(.*?)` \|", own_tables, re.M)
    assert {name for _, name, _ in rows} - NOT_FOR_USERS == set(schema)

    def takes(name, value):
        refusal = run(*command.split(), f"--{name}={value}").stderr
        return f"--{name}" not in refusal.splitlines()[0]

    for is_switch, name, shown in (row for row in rows if row[1] in schema):
        rule = schema[name]
        assert bool(is_switch) == (rule.get("type") == "boolean"), name
        if "enum" in rule and name not in ("host", "device"):
            assert list(map(str, rule["enum"])) == shown.split("\\|")
        if "integer" in rule.get("type", "") and "maximum" in rule:
            assert takes(name, rule["minimum"]) and takes(name, rule["maximum"]), name
            assert not takes(name, rule["maximum"] + 1), name


@pytest.mark.parametrize(
    "values, words",
    [
        ("modle: a/b", "modle"),
        ("model: ''", "model"),
        ("model: 'a/b '", "model"),
        ("image:", "image"),
        ("image: {repository: 'baton:0.1.0'}", "repository"),
        ("image: {tag: 1.10}", "tag"),
        ("flags: {revision: 1234567}", "revision"),
        ("clusterKey: {value: short}", "clusterKey"),
        ("decode: {replica: 2}", "replica"),
        ("decode: {replicas: -1}", "replicas"),
        ("decode: {flags: {max-modle-len: 9}}", "max-modle-len"),
        ("decode: {flags: {kv-cache-memory-bytes: 8Gi}}", "kv-cache-memory-bytes"),
        ("decode: {flags: {gpu-memory-utilization: 90}}", "gpu-memory-utilization"),
        ("decode: {resources: {limits: {memory: 8GB}}}", "memory"),
        ("decode: {resources: {limits: {gpu: 1}}}", "gpu"),
        ("workers: {flags: {device: gpu}}", "device"),
        ("workers: {autoscaling: {targetLoad: 70}}", "targetLoad"),
        ("router: {replicas: 33}", "replicas"),
        ("router: {flags: {api-key: k}}", "api-key"),
        ("router: {flags: {seed: 0}}", "set router.replicas to 1"),
        ("router: {flags: {enable-auto-tool-choice: true}}", "needs router.flags.tool-call-parser"),
        ("prefill: {env: {HF_TOKEN: t}}", "Give it as hfToken"),
        ("apiKey: {value: k, existingSecret: s}", "apiKey has both"),
        ("cache: {size: 1Ti, hostPath: /a}", "only one of cache."),
        ("cache: {storageClass: nfs}", "Give cache.size"),
        ("cache: {readOnly: true}", "cache.readOnly"),
        ("fullnameOverride: qwen2.5", "fullnameOverride"),
        (f"fullnameOverride: {'a' * 41}", "fullnameOverride"),
        ("decode: {hosts: 2}", "decode.hosts is 2"),
        ("decode: {flags: {tensor-parallel-size: 16, pipeline-parallel-size: 8}}", "is 128"),
        (
            "decode: {hosts: 2, flags: {tensor-parallel-size: 2}, autoscaling: {enabled: true}}",
            "set decode.replicas",
        ),
        ("prefill: {autoscaling: {minReplicas: 5}}", "prefill.autoscaling.minReplicas"),
        ("decode: {rollingUpdate: {maxSurge: 0}}", "decode.rollingUpdate"),
        ("decode: {resources: {limits: {nvidia.com/gpu: 1}}}", "decode.flags.device"),
        ("{decode: {rdma: {resource: a/b}}, podSecurityContext: {runAsUser: 9}}", "only to root"),
        ("decode: {flags: {kv-cache-dtype: fp8}}", "differ in kv-cache-dtype"),
        (
            "{decode: {flags: {kv-transport: tcp}}, prefill: {flags: {kv-transport: ucx}}}",
            "differ in kv-transport",
        ),
    ],
)
def test_a_wrong_key_or_value_is_named(values, words):
    result = helm("template", "baton", CHART, values=values)
    assert result.returncode != 0 and words in result.stderr
    assert "nil pointer" not in result.stderr


def test_a_file_as_people_leave_it_gives_the_same():
    clean = "clusterKey: {value: sixteen-letters-or-more}\n"
    emptied = clean + "flags:\nenv:\nvolumes:\nprefill:\ndecode:\n  flags:\n  resources:\n"
    emptied += "router:\n  flags:\n  env:\nworkers:\n  flags:\n"
    wanted = render(clean)
    assert render(emptied) == wanted
    assert render("\ufeff" + emptied.replace("\n", "\r\n")) == wanted


def test_numbers_stay_whole_and_text_stays_text():
    template = '{{ x }} "a": \\ $(HOME) <no value>\n---\n# é'
    values = {
        "flags": {"hf-overrides": {"rope_theta": 10_000_000, "a": "<$>"}},
        "env": {"BIG": 3_000_000, "TEXT": "$(POD_IP)", "ON": True},
        "router": {"flags": {"chat-template": template, "allowed-origins": ["*"]}},
        "workers": {"flags": {"kv-cache-memory-bytes": 2**40, "gpu-memory-utilization": 0.9}},
        "decode": {"flags": {"max-model-len": 1_000_000}, "resources": {"limits": {"memory": 8e9}}},
    }
    objects = render(values)
    router, decode = container_of(objects, "baton-router"), container_of(objects, "baton-decode")
    assert "--chat-template=" + template.replace("$", "$$") in router["args"]
    assert '--allowed-origins=["*"]' in router["args"]
    assert set(decode["args"]) >= {
        "--max-model-len=1000000",
        "--kv-cache-memory-bytes=1099511627776",
        "--gpu-memory-utilization=0.9",
        '--hf-overrides={"a":"<$$>","rope_theta":10000000}',
    }
    env = {each["name"]: each.get("value") for each in decode["env"]}
    assert (env["BIG"], env["TEXT"], env["ON"]) == ("3000000", "$$(POD_IP)", "true")
    assert repr(decode["resources"]) == "{'limits': {'memory': 8000000000}}"


def test_a_pools_own_value_wins_even_if_it_is_false_or_zero():
    flags = {"enforce-eager": True, "shutdown-timeout": 120.5}
    values = {
        "workers": {"flags": flags, "hostNetwork": True, "autoscaling": {"enabled": True}},
        "prefill": {
            "flags": {"enforce-eager": False, "shutdown-timeout": 0},
            "hostNetwork": False,
            "autoscaling": {"enabled": False},
        },
    }
    objects = render(values, ["--set=decode.autoscaling.targetLoad=0.55"])
    prefill, decode = (pod_of(objects, name)["spec"] for name in ("baton-prefill", "baton-decode"))
    assert {"--no-enforce-eager", "--shutdown-timeout=0"} <= set(prefill["containers"][0]["args"])
    assert "--enforce-eager" in decode["containers"][0]["args"]
    assert decode["hostNetwork"] and "hostNetwork" not in prefill
    assert [each["terminationGracePeriodSeconds"] for each in (prefill, decode)] == [15, 136]

    assert ("HorizontalPodAutoscaler", "baton-prefill") not in objects
    assert "replicas" not in objects["Deployment", "baton-decode"]["spec"]
    (metric,) = objects["HorizontalPodAutoscaler", "baton-decode"]["spec"]["metrics"]
    assert metric["external"]["target"] == {"type": "Value", "value": "550m"}


def test_pods_get_the_devices_of_their_ranks():
    objects = render(words=example("two-h100-hosts"))
    assert not any("prefill" in name for _, name in objects)
    for name in "baton-decode-h0", "baton-decode-h1":
        host = container_of(objects, name)
        assert host["image"].endswith("-cuda")
        assert host["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/rdma_shared_device_a": 1}
        assert host["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
        assert {"name": "shm", "mountPath": "/dev/shm"} in host["volumeMounts"]
    router = container_of(objects, "baton-router")
    assert "limits" not in router["resources"] and not router["image"].endswith("-cuda")

    objects = render(words=example("two-t4"))
    for name in "baton-prefill", "baton-decode":
        assert container_of(objects, name)["resources"]["limits"] == {"nvidia.com/gpu": 1}
        assert "add" not in container_of(objects, name)["securityContext"]["capabilities"]


def test_a_new_api_key_replaces_the_routers_alone_and_no_pod_shows_a_secret():
    one, two = (
        render({"apiKey": {"value": key}, "hfToken": {"value": "hf_secret"}})
        for key in ("secret-1", "secret-2")
    )
    changed = {name for name in one if one[name] != two[name]}
    assert changed == {("Secret", "baton"), ("StatefulSet", "baton-router")}
    assert not re.search("secret-1|hf_secret", json.dumps(list(one.values())))


def test_the_manuals_values_render():
    page = (PROJECT / "docs/kubernetes.md").read_text()
    blocks = re.findall(r"```yaml\n# values.yaml\n(.*?)```", page, re.S)
    assert blocks and all(("StatefulSet", "baton-router") in render(each) for each in blocks)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        yield running


def wait_pods(release, count):
    """The API server checks a pod more closely than its template."""
    wait_for(lambda: len(release.list("pods")) == count, f"{count} pods", DEADLINE_S)


@pytest.mark.parametrize("name", VARIANTS)
def test_an_api_server_takes_an_install_and_an_upgrade_that_keeps_the_key(plane, name):
    release = Release(plane, name)
    release.install(words=VARIANTS[name])
    wait_pods(release, 4)
    key = release.secret("baton")["cluster-key"]
    assert len(key) >= 32

    # The model may change, as nothing is serving.
    values = {"apiKey": {"value": "k"}, "model": "org/other"}
    release.upgrade(values, VARIANTS[name])
    assert release.secret("baton") == {"cluster-key": key, "api-key": b"k"}

    for (kind, each), body in render(values, VARIANTS[name]).items():
        path = release.path(kind.lower() + "s", each)
        path += "?fieldValidation=Strict&dryRun=All&fieldManager=test&force=true"
        plane.call("PATCH", path, body, "application/apply-patch+yaml")


def test_two_releases_draw_different_keys():
    assert render()["Secret", "baton"]["data"] != render()["Secret", "baton"]["data"]


def test_an_api_server_takes_every_option_and_names_a_wrong_field(plane):
    release = Release(plane, "options")
    values = {
        "fullnameOverride": "a" * 40,
        "image": {"repository": "mirror:5000/a/baton", "pullSecrets": ["pull"]},
        "cache": {"size": "1Ti", "storageClass": "nfs", "readOnly": True},
        "service": {"type": "LoadBalancer", "port": 80, "annotations": {"a": "b"}},
        "router": PLACEMENT,
        "workers": PLACEMENT,
        "prefill": {"hosts": 2, "flags": {"tensor-parallel-size": 2}},
        "decode": {"autoscaling": {"enabled": True}},
    }
    release.install(values)
    workloads = release.list("deployments") | release.list("statefulsets")
    assert len(workloads) == 4
    for each in workloads.values():
        metadata, spec = each["spec"]["template"]["metadata"], each["spec"]["template"]["spec"]
        own = {"podLabels": {"team": metadata["labels"]["team"]}}
        own["podAnnotations"] = metadata["annotations"]
        assert {key: (spec | own)[key] for key in PLACEMENT} == PLACEMENT

    values["decode"] = {"tolerations": [{"kye": "spot", "operator": "Exists"}]}
    assert "kye" in release.helm("upgrade", values).stderr  # Helm 4 refuses, and Helm 3 warns.


def test_a_user_other_than_root_meets_the_restricted_standard(plane):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    release = Release(plane, "restricted", labels)
    user = {"runAsNonRoot": True, "runAsUser": 1000, "fsGroup": 1000}
    release.install({"podSecurityContext": user})
    wait_pods(release, 4)
    assert "runAsNonRoot" in release.helm("upgrade", {"model": "org/other"}).stderr
