//! Aligned columns.

use anstyle::Style;

use super::{STRONG, paint};
use crate::spec::secrets::printable;

/// Lines of `N` cells, each line in a style of its own, with the columns aligned.
pub struct Table<const N: usize> {
    lines: Vec<(Style, [String; N])>,
}

impl<const N: usize> Table<N> {
    /// A table that has only its header.
    pub fn new(header: [&str; N]) -> Self {
        Self {
            lines: vec![(STRONG, header.map(str::to_owned))],
        }
    }

    /// Adds a line at the end.
    pub fn add(&mut self, style: Style, cells: [String; N]) {
        self.lines.push((style, cells.map(|cell| printable(&cell))));
    }

    /// The lines, each with its line break.
    pub fn render(&self) -> String {
        let mut widths = [0; N];
        for (_, cells) in &self.lines {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.chars().count().max(*width);
            }
        }
        let mut text = String::new();
        for (style, cells) in &self.lines {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(widths) {
                line += &format!("{cell:width$}  ");
            }
            text += &paint(*style, line.trim_end());
            text.push('\n');
        }
        text
    }
}
