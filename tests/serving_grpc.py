"""A gRPC client that is generated from the .proto file, held to the answers over HTTP."""

import importlib
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

SERVICE, USER = os.environ["SERVICE"], os.environ["CUSTOMER"]
API, ADMIN = ([("authorization", f"Bearer {os.environ[f'RECOFLOW_{name}_KEY']}")] for name in ("API", "ADMIN"))

protos = Path(__file__).parent.parent / "crates/feed/proto"
generate = ["-m", "grpc_tools.protoc", f"-I{protos}", "--python_out=.", "--grpc_python_out=.", "recoflow.proto"]
subprocess.run([sys.executable, *generate], check=True)
sys.path.insert(0, ".")
pb = importlib.import_module("recoflow_pb2")
channel = grpc.insecure_channel(SERVICE, options=[("grpc.enable_http_proxy", 0)])
stub = importlib.import_module("recoflow_pb2_grpc").RecoflowStub(channel)


def over_http(path):
    request = urllib.request.Request(f"http://{SERVICE}{path}", headers=dict(API))
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return [(item["id"], item["source"], item.get("token", "")) for item in json.load(answer)["items"]]


def listed(answer):
    return [(item.id, item.source, item.token) for item in answer.items]


def code_of(method, request, key):
    try:
        method(request, metadata=key)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


mine = stub.Recommend(pb.ListRequest(user=USER, count=5, details=True), metadata=API)
first = mine.items[0]
assert len(mine.items) == 5 and listed(mine) == over_http(f"/v1/users/{USER}/recommendations?count=5")
assert first.details.title and first.details == stub.GetItem(pb.ItemRequest(item=first.id), metadata=API)
assert listed(stub.Similar(pb.ListRequest(item=first.id), metadata=API)) == over_http(f"/v1/items/{first.id}/similar")
assert listed(stub.Hot(pb.ListRequest(), metadata=API)) == over_http("/v1/hot")

pages = [stub.Feed(pb.PageRequest(user=USER, idempotency_key=key), metadata=API) for key in "aba"]
assert pages[0] == pages[2] and pages[1].previous == pages[0].timestamp
assert len({item.id for page in pages for item in page.items}) == 20
assert stub.Feed(pb.PageRequest(user=USER, timestamp=pages[1].previous), metadata=API) == pages[0]

click = pb.Event(user=USER, item=pages[0].items[0].id, action="click", token=pages[0].items[0].token)
assert stub.RecordEvents(pb.Events(events=[click]), metadata=API).stored == 1
report = stub.GetExperiment(pb.ExperimentRequest(name="split"), metadata=ADMIN)
assert [(v.outcomes.exposures, v.outcomes.clicks) for v in report.variants if v.name == mine.variant] == [(20, 1)]
assert len(stub.ListExposures(pb.ExposuresRequest(), metadata=ADMIN).exposures) == 2

stub.ChangeItem(pb.ItemChange(item="新", title="Teapot", categories=pb.Names(names=["Teapot"])), metadata=ADMIN)
assert stub.Newest(pb.ListRequest(), metadata=API).items[0].id == "新"
stub.DeleteItem(pb.ItemRequest(item="新"), metadata=ADMIN)
stub.SetProfile(pb.ProfileRequest(user=USER, age=30), metadata=API)
stub.ForgetUser(pb.UserRequest(user=USER), metadata=ADMIN)
assert stub.Feed(pb.PageRequest(user=USER), metadata=API).previous == 0

assert code_of(stub.GetItem, pb.ItemRequest(item="新"), API) == "NOT_FOUND"
assert code_of(stub.Hot, pb.ListRequest(), []) == "UNAUTHENTICATED"
assert code_of(stub.Recommend, pb.ListRequest(), API) == "INVALID_ARGUMENT"
click.quantity = float("nan")
assert code_of(stub.RecordEvents, pb.Events(events=[click]), API) == "INVALID_ARGUMENT"
for name in ["ChangeItem", "DeleteItem", "ForgetUser", "GetExperiment", "ListExposures"]:
    assert code_of(getattr(stub, name), pb.Done(), API) == "PERMISSION_DENIED"

health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="recoflow.v1.Recoflow"))
assert health.status == health_pb2.HealthCheckResponse.SERVING
question = reflection_pb2.ServerReflectionRequest(list_services="")
answer = next(reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(iter([question]), metadata=API))
assert "recoflow.v1.Recoflow" in [service.name for service in answer.list_services_response.service]
