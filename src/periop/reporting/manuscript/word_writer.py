"""Writes a manuscript as a Word file.

python-docx supplies the package and the pictures. The body and the styles come from templates,
since its API has no fields and is slow for tables.
"""

from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import docx
from docx.document import Document
from docx.opc.part import XmlPart
from docx.oxml import parse_xml
from docx.oxml.ns import qn
from docx.oxml.shape import CT_Inline
from docx.shared import Pt
from markupsafe import Markup

from periop.reporting.blocks import Table
from periop.reporting.html_writer import TEMPLATES
from periop.reporting.manuscript import table_layout
from periop.reporting.manuscript.document import Exhibit, Manuscript, replace_control_characters

MAX_FIGURE_HEIGHT_POINTS = 600  # leaves room on the page for a heading and the caption
MAX_PROPERTY_LENGTH = 255
# Parts of python-docx's default document that would contradict the new styles and content.
_STALE_RELATIONSHIPS = ("stylesWithEffects", "thumbnail", "numbering", "customXml")


def write_word_file(manuscript: Manuscript, path: Path) -> None:
    """Write `manuscript` to `path`. The same manuscript always gives the same bytes."""
    document = _create_document(manuscript.title)
    references = {}
    for name, (part, relationship_id) in {
        "header": document.part.add_header_part(),
        "footer": document.part.add_footer_part(),
    }.items():
        _render_into(part, f"word_{name}", notice=manuscript.simulated_notice)
        references[name] = relationship_id
    _render_into(document.part._styles_part, "word_styles")
    tables = [e.block for e in manuscript.exhibits if isinstance(e.block, Table)]
    _render_into(
        document.part,
        "word_document",
        manuscript=manuscript,
        references=references,
        layouts={
            table.name: table_layout.TableLayout.from_table(table)
            for table in (*tables, manuscript.checklist)
        },
        pictures={
            exhibit.key: _embed_picture(document, exhibit, exhibit.figure_stem, index)
            for index, exhibit in enumerate(manuscript.exhibits, 1)
            if exhibit.figure_stem
        },
    )
    _save_reproducibly(document, path)


def _create_document(title: str) -> Document:
    document = docx.Document()
    for relationships in (document.part.rels, document.part.package.rels):
        for key, relationship in list(relationships.items()):
            if relationship.reltype.endswith(_STALE_RELATIONSHIPS):
                del relationships[key]
    properties = document.core_properties
    properties.title = replace_control_characters(title)[:MAX_PROPERTY_LENGTH]
    properties.author = properties.comments = ""
    for element in properties._element.xpath("dcterms:*"):  # the default document's dates
        element.getparent().remove(element)
    (mode,) = document.settings.element.xpath(".//*[@w:name='compatibilityMode']")
    mode.set(qn("w:val"), "15")  # or Word opens the file in compatibility mode
    return document


def _render_into(part: XmlPart, template_name: str, **variables: object) -> None:
    """Replace the content of `part` with `template_name`, rendered with `variables`."""
    template = TEMPLATES.get_template(f"{template_name}.xml.j2")
    xml = template.render(page=table_layout, **variables)
    # Moving the children into the existing root is several times slower.
    part._element = parse_xml(replace_control_characters(xml))


def _embed_picture(document: Document, exhibit: Exhibit, stem: Path, shape_id: int) -> Markup:
    """Add the PNG of `exhibit` to `document`, and return the XML that shows it."""
    relationship_id, image = document.part.get_or_add_image(f"{stem}.png")
    width_points = min(
        table_layout.get_text_width_points(),
        MAX_FIGURE_HEIGHT_POINTS * image.px_width / image.px_height,
    )
    size = image.scaled_dimensions(Pt(width_points))
    inline = CT_Inline.new_pic_inline(shape_id, relationship_id, f"{exhibit.key}.png", *size)
    inline.docPr.set("descr", replace_control_characters(exhibit.block.title))
    return Markup(inline.xml)


def _save_reproducibly(document: Document, path: Path) -> None:
    """Save `document` without the time of writing, which python-docx gives each zip entry."""
    buffer = BytesIO()
    document.save(buffer)
    with ZipFile(buffer) as source, ZipFile(path, "w") as target:
        for name in source.namelist():
            compression = ZIP_STORED if name.endswith(".png") else ZIP_DEFLATED
            target.writestr(ZipInfo(name), source.read(name), compression)
