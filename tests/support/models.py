"""Small real models, and wheels, made on the spot."""

import re
import zipfile

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_graph(path, nodes, inputs, weights=None, **save_options):
    """`inputs` maps names to shapes. Those named `size` are int64. The output is `y`."""
    types = {name: TensorProto.INT64 if name == "size" else TensorProto.FLOAT for name in inputs}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(n, types[n], shape) for n, shape in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **save_options)


def save_matmul(path, shape=(1, 64), *, scale=2.0, **save_options):
    """y = scale * x"""
    weights = {"w": np.eye(64, dtype=np.float32) * scale}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    save_graph(path, nodes, {"x": shape}, weights, **save_options)


def save_wheel(folder, name, version, code, *, requires=(), module=None, files=None, script=None):
    """`files` are more of them by name, and `script` a program that runs the module's `main`."""
    folder.mkdir(parents=True, exist_ok=True)
    path, module = folder / f"{name}-{version}-py3-none-any.whl", module or name
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    extras = "".join(f"Provides-Extra: {e}\n" for e in set(re.findall(r"extra == '(\w+)'", needs)))
    fields = extras + needs
    contents = {
        f"{module}.py": f"__version__ = {version!r}\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{fields}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **(files or {}),
    }
    if script:
        contents[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {module}:main\n"
    contents[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*contents, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in contents.items():
            wheel.writestr(file, text)
    return path
