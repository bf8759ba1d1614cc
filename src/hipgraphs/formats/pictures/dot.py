"""A scene as DOT, for Graphviz to lay out."""

from __future__ import annotations

from hipgraphs.formats.pictures.scene import INK, LOOKS, PAPER, Scene


def _escaped(text: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even inside quotes."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def to_dot(scene: Scene) -> str:
    caption = "".join(f"{_escaped(line)}\\l" for line in (scene.headline, *scene.notes) if line)
    font = f'fontname="monospace", fontcolor="{INK}", fontsize=11'
    lines = [
        "digraph hipgraphs {",
        f'  graph [label="{caption}", labelloc=t, labeljust=l, bgcolor="{PAPER}", {font}];',
        f"  node [shape=box, {font}];",
        f"  edge [{font}];",
    ]
    for number, panel in enumerate(scene.panels):
        lines += [f"  subgraph cluster_panel{number} {{", f'    label="{_escaped(panel.title)}"; color="#d0d7de";']
        for index, box in enumerate(panel.boxes):
            look, label = LOOKS[box.role], "\\n".join(map(_escaped, (box.title, *box.lines)))
            style = "rounded,filled" + {"plain": "", "fold": ",dashed"}.get(box.role, ",bold")
            lines.append(
                f'    n{number}_{index} [label="{label}", class="{box.role}", style="{style}", '
                f'fillcolor="{look.fill}", color="{look.line}"];'
            )
        for arrow in panel.arrows:
            style = "dashed" if arrow.dashed else "solid" if arrow.role == "plain" else "bold"
            label = f', label=" {_escaped(arrow.label)}"' if arrow.label else ""
            ends = f"n{number}_{arrow.source} -> n{number}_{arrow.target}"
            lines.append(f'    {ends} [color="{LOOKS[arrow.role].line}", style={style}{label}];')
        lines.append("  }")
    return "\n".join([*lines, "}\n"])
