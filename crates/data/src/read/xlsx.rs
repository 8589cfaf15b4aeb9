//! A spreadsheet, spelled out as CSV with one line for each of its rows.

use std::io::Cursor;

use calamine::{DataRef, Reader, SheetVisible, Xlsx};

use crate::spelling::{plain, quoted, suggestion};
use crate::storage::Input;
use crate::write::text::csv_field;
use crate::{Error, Result};

/// A sheet is held in memory, and a small archive can unpack to any size.
const MAX_BYTES: usize = 2 << 30;

/// Reads the named sheet, or else the first visible one.
pub(super) fn as_csv(input: &Input, sheet: Option<&str>) -> Result<Vec<u8>> {
    let unreadable = Error::reading(&input.location);
    let mut book = Xlsx::new(Cursor::new(input.read(0..input.size)?)).map_err(&unreadable)?;
    let sheets = book.sheets_metadata().to_vec();
    let is_wanted = |found: &&calamine::Sheet| match sheet {
        Some(name) => plain(name) == plain(&found.name),
        None => found.visible == SheetVisible::Visible,
    };
    let found = sheets.iter().find(is_wanted).ok_or_else(|| {
        let name = sheet.unwrap_or_default();
        Error::Settings(format!(
            "there is no `sheet` {}{}",
            quoted(name),
            suggestion(name, sheets.iter().map(|s| s.name.as_str()))
        ))
    })?;

    // Each row's text, and the number of commas in it.
    let (mut rows, mut size) = (Vec::<(Vec<u8>, usize)>::new(), 0);
    let mut cells = book.worksheet_cells_reader(&found.name).map_err(&unreadable)?;
    while let Some(cell) = cells.next_cell().map_err(&unreadable)? {
        let (row, column) = (cell.get_position().0 as usize, cell.get_position().1 as usize);
        let text = spell(cell.get_value());
        if text.is_empty() {
            continue;
        }
        size += text.len() + 1;
        if row >= 1 << 20 || size.max((row + 1) * (column + 1)) > MAX_BYTES {
            return Err(Error::Data(format!("the sheet holds more than {} GB: save it as CSV", MAX_BYTES >> 30)));
        }
        rows.resize_with(rows.len().max(row + 1), Default::default);
        let (line, commas) = &mut rows[row];
        line.resize(line.len() + column.saturating_sub(*commas), b',');
        *commas = column;
        csv_field(line, text.as_bytes());
    }
    let widest = rows.iter().map(|(_, commas)| *commas).max().unwrap_or(0);
    let pad = |(line, commas): (Vec<u8>, usize)| {
        let missing = if line.is_empty() { 0 } else { widest - commas };
        line.into_iter().chain(std::iter::repeat_n(b',', missing)).chain([b'\n'])
    };
    Ok(rows.into_iter().flat_map(pad).collect())
}

fn spell(value: &DataRef<'_>) -> String {
    match value {
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(value) => value.to_string(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{milli:03}")
        }
        DataRef::Error(_) | DataRef::Empty => String::new(),
    }
}
