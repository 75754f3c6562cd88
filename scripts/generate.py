"""Write the OpenAPI document, and the client's types from it. A test fails when either has drifted."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from datamodel_code_generator import DataModelType, InputFileType, PythonVersion, generate

from api.app import create_app
from service.config.model import Config
from service.database.engine import Database
from service.database.store import Store
from service.runtime import Runtime

ROOT = Path(__file__).parent.parent


_HEADER = '"""The service\'s replies. `make generate` writes this file from the OpenAPI document."""\n'


def _referenced(part: Any) -> set[str]:
    return set(re.findall(r"#/components/schemas/(\w+)", json.dumps(part)))


def _client_types(document: dict[str, Any]) -> str:
    schemas = document["components"]["schemas"]
    operations = (operation for methods in document["paths"].values() for operation in methods.values())
    names = _referenced([reply for each in operations for status, reply in each["responses"].items() if status < "300"])
    while more := _referenced([schemas[name] for name in names]) - names:
        names |= more
    source = generate(
        {**document, "paths": {}, "components": {"schemas": {name: schemas[name] for name in sorted(names)}}},
        input_file_type=InputFileType.OpenAPI,
        output_model_type=DataModelType.TypingTypedDict,
        target_python_version=PythonVersion.PY_310,
        custom_file_header=_HEADER,
        disable_future_imports=True,
        use_closed_typed_dict=False,
        formatters=[],
    )
    # Python 3.10 has no NotRequired, and the client does not depend on the package that has.
    guarded = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    \\g<0>"
    source = re.sub("from typing_extensions import .*", guarded, re.sub(r"NotRequired\[.*", r'"\g<0>"', source))
    for step in (["check", "--fix-only", "--quiet"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *step, "--stdin-filename", "client/nodekeeper/types.py"]
        source = subprocess.run(ruff, input=source, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return source


def generated_files() -> dict[Path, str]:
    # The database is never opened.
    document = create_app(Runtime(Store(Database("sqlite:///unused.db"), Config()))).openapi()
    return {
        ROOT / "docs" / "openapi.json": json.dumps(document, indent=1) + "\n",
        ROOT / "client" / "nodekeeper" / "types.py": _client_types(document),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
