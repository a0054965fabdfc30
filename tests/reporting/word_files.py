"""Reading a Word file back, with the standard library only."""

from xml.etree import ElementTree
from zipfile import ZipFile

NAMESPACES = {"w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main"}


def read_part(path, name="document"):
    with ZipFile(path) as archive:
        return ElementTree.fromstring(archive.read(f"word/{name}.xml"))


def find_all(element, expression):
    return element.findall(expression, NAMESPACES)


def get_attribute(element, name):
    return element.get(f"{{{NAMESPACES['w']}}}{name}")


def get_text(element):
    """Return the text under `element`, with a space for each line break."""
    return "".join(
        " " if node.tag.endswith("}br") else node.text or ""
        for node in element.iter()
        if node.tag.endswith(("}t", "}br"))
    )


def read_paragraphs(path, style):
    return [
        get_text(paragraph)
        for paragraph in find_all(read_part(path), "w:body/w:p")
        if get_attribute(find_all(paragraph, ".//w:pStyle")[0], "val") == style
    ]


def read_tables(path):
    return [
        [[get_text(cell) for cell in find_all(row, "w:tc")] for row in find_all(table, "w:tr")]
        for table in find_all(read_part(path), ".//w:tbl")
    ]


def read_word_text(path):
    return "\n".join(map(get_text, find_all(read_part(path), ".//w:p")))
