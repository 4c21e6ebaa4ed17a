"""A plug-in that a project's processes find as an installed package."""

import os
import textwrap


def install(project, code, **groups):
    """Each keyword is an entry-point group, with kinds and their classes. Returns the variables."""
    project.write("../site/extra.py", code)
    project.write("../site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    sections = (
        f"[perfsuite.{group}]\n" + "".join(f"{kind} = extra:{cls}\n" for kind, cls in kinds.items())
        for group, kinds in groups.items()
    )
    project.write("../site/extra-1.dist-info/entry_points.txt", "".join(sections))
    folders = [str(project.root.parent / "site"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def engine(*, metrics="()", figures="{}", load="Loaded(component.build())", more=""):
    """The code of an engine `Mine`, for plain callables."""
    return textwrap.dedent(f"""
        import os
        from perfsuite.sdk import *

        class Loaded(LoadedComponent):
            def __init__(self, call):
                self.call = call
            def bind(self, inputs):
                return self.call

        class Mine(Engine):
            accepts = {{"python"}}
            metrics = {metrics}
            def load(self, component, prepared):
                return {load}
            def figures(self, loaded):
                return {figures}
            {more}
        """)
