//! Reports as text for people.

mod inspect;
mod report;

use recoflow_data::spelling::printable;
use recoflow_pipeline::{Error, Result};

pub use self::inspect::{person, title};
pub use self::report::generation;

pub trait Render: serde::Serialize {
    fn lines(&self) -> Vec<String>;

    fn output(&self, json: bool) -> Result<String> {
        if json {
            return serde_json::to_string_pretty(self)
                .map(|text| text + "\n")
                .map_err(|e| Error::Failed(e.to_string()));
        }
        // Ids and titles come from files, and must not steer the terminal.
        Ok(self.lines().iter().map(|line| printable(line.trim_end()) + "\n").collect())
    }
}

pub fn labelled(label: &str, text: impl std::fmt::Display) -> String {
    format!("{label:<10}{text}")
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}

/// Rows of cells, in columns as wide as their widest cell.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    rows.iter().map(|row| row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:<width$}")).collect()).collect()
}

pub fn cells(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}
