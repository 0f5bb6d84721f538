//! The few things that the page does to its document.

use wasm_bindgen::UnwrapThrowExt;
use web_sys::{Document, Element, Window};

pub fn window() -> Window {
    web_sys::window().unwrap_throw()
}

pub fn user_agent() -> String {
    window().navigator().user_agent().unwrap_throw()
}

fn document() -> Document {
    window().document().unwrap_throw()
}

pub fn by_id(id: &str) -> Element {
    document().get_element_by_id(id).unwrap_throw()
}

/// Appends an element with this text.
pub fn add(parent: &Element, tag: &str, text: &str) -> Element {
    let child = document().create_element(tag).unwrap_throw();
    child.set_text_content(Some(text));
    parent.append_child(&child).unwrap_throw();
    child
}

/// Appends a row of `th` or `td` cells.
pub fn add_row(table: &Element, tag: &str, cells: impl IntoIterator<Item: AsRef<str>>) -> Element {
    let row = add(table, "tr", "");
    cells.into_iter().for_each(|cell| _ = add(&row, tag, cell.as_ref()));
    row
}

pub fn link(anchor: &Element, href: &str) {
    anchor.set_attribute("href", href).unwrap_throw();
}

pub fn show(id: &str) {
    by_id(id).remove_attribute("hidden").unwrap_throw();
}

/// The class of something that passed, or did not.
pub fn class_of(passed: bool) -> &'static str {
    if passed { "ok" } else { "failed" }
}

/// Says what is under way.
pub fn status(text: &str) {
    by_id("status").set_text_content(Some(text));
}

/// Says how it ended.
pub fn conclude(passed: bool, text: &str) {
    status(text);
    by_id("status").set_class_name(class_of(passed));
}
