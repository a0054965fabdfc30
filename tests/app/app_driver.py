"""Functions that run the app without a browser, and read what it renders."""

import re
from html import unescape

import pandas as pd
import pytest

testing = pytest.importorskip("streamlit.testing.v1", reason="the app extra is not installed")


def run_app_script(path):
    from periop.app.pages import render_app

    render_app(path)


def open_app(path, page_label="One patient"):
    page = testing.AppTest.from_function(run_app_script, args=(path,), default_timeout=120)
    page.session_state["page"] = page_label
    return page.run()


def get_page_html(page):
    assert not page.exception
    return "\n".join(element.proto.body for element in page.get("html"))


def get_page_text(page):
    return unescape(get_page_html(page))


def get_displayed_risks(page):
    """Return the value on each card, without its copy in the printout."""
    html = re.sub(r'<div class="printout.*', "", get_page_html(page))
    return [float(value) for value in re.findall(r'data-value="(.*?)"', html)]


def get_table_rows(page, css_class):
    """Return the class and then the cells' text of each body row of the table of `css_class`."""
    html = get_page_html(page).replace("\n", " ")
    (body,) = re.findall(rf'class="data {css_class}".*?<tbody>(.*?)</tbody>', html)
    return [
        [row_class]
        + [
            unescape(re.sub("<.*?>", "", cell)).strip()
            for cell in re.findall(r"<t[hd].*?>(.*?)</t[hd]>", row)
        ]
        for row_class, row in re.findall(r'<tr class="(.*?)">(.*?)</tr>', body)
    ]


def click_button(page, label):
    return next(button for button in page.button if button.label == label).click().run()


def make_upload(name, content):
    """Return the upload `name` of `content`, a frame or bytes."""
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False).encode()
    return name, content, "text/csv"


def fill_form(page, case, events):
    """Enter the only row of `case` in the first form of `page`, and upload any `events`."""
    values = {f"{name}-0": value for name, value in case.iloc[0].dropna().items()}
    for field in page.text_input:
        field.set_value(str(values.get(field.key, "")))
    for field in (*page.selectbox, *page.segmented_control):
        if re.fullmatch(r"\w+-0", field.key):
            field.set_value(values.get(field.key))
    for field in page.file_uploader:
        if field.key == "record-0":
            field.set_value(None if events is None else make_upload("theatre 4.csv", events))
    return page.run()


def rerun_list(page):
    """Run `page` again on its List tab, whose state AppTest does not keep."""
    page.session_state["page"] = "List"
    return page.run()


def upload_list(path, contents_by_name):
    page = open_app(path, "List")
    uploads = [make_upload(*item) for item in contents_by_name.items()]
    page.file_uploader(key="list").set_value(uploads)
    return rerun_list(page)
