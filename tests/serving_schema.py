"""Generated requests, valid and not, get no server error, and only answers that /openapi.json describes."""

import os
import subprocess

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"

command = ["schemathesis", "run", f"http://{os.environ['SERVICE']}/openapi.json", "--checks", CHECKS]
command += ["--header", f"Authorization: Bearer {os.environ['RECOFLOW_ADMIN_KEY']}", "--seed", "1"]
command += ["--phases", "examples,coverage,fuzzing", "--max-examples", os.environ.get("EXAMPLES", "20")]
done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | {"NO_PROXY": "127.0.0.1"})
assert done.returncode == 0 and "Tested: 16" in done.stdout, done.stdout + done.stderr
