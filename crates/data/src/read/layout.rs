//! Telling the delimiter and the header of a delimited file from its start.

use std::ops::Range;

use super::dialect::Dialect;
use super::{Header, Selection, Source, Wanted};
use crate::{Error, Result};

/// Titles and notes above the header may take up this many rows.
const SAMPLE_ROWS: usize = 60;

/// What the start of a file says about the rest.
pub(super) struct Layout {
    pub dialect: Dialect,
    pub selection: Selection,
    /// The cells of the header, or made-up names.
    pub names: Vec<String>,
    /// The first line of data, from 0.
    pub first_line: usize,
}

/// Tries each usual delimiter, likeliest first, and takes the first under which the wanted columns are found.
/// Gives nothing for a blank file.
pub(super) fn layout(sample: &[u8], newline: u8, source: &Source, wanted: &Wanted) -> Result<Option<Layout>> {
    let given = source.delimiter.as_deref().map(|text| if matches!(text, "tab" | "\\t") { "\t" } else { text });
    if given.is_some_and(|text| text.is_empty() || text.contains(['"', '\n', '\r'])) {
        return Err(Error::Settings("`delimiter` must be some text other than a quote or a line end".into()));
    }
    let sample =
        &sample[..memchr::memchr_iter(newline, sample).nth(20 * SAMPLE_ROWS).map_or(sample.len(), |at| at + 1)];
    let mut candidates = Vec::new();
    for spelled in given.map_or_else(|| vec!["\t", ",", ";", "|", "::", "\x01", " "], |given| vec![given]) {
        let dialect = Dialect::new(spelled.as_bytes(), newline);
        let records = first_records(&dialect, sample);
        let rows_of = |width: usize| records.iter().filter(|(_, cells)| cells.len() == width).count();
        let Some(width) = records.iter().map(|(_, cells)| cells.len()).max_by_key(|&width| (rows_of(width), width))
        else {
            continue;
        };
        // Spaces occur inside fields, so they delimit only if nothing else does.
        let likelihood =
            (width > 1 && spelled != " ", width > 1 && wanted.layout.len() != 1, width == 1, rows_of(width), width);
        candidates.push((std::cmp::Reverse(likelihood), dialect, records, width));
    }
    candidates.sort_by_key(|(likelihood, ..)| *likelihood);
    let mut first_error = None;
    // A header under any delimiter is better evidence than a layout that is merely assumed.
    for assume in [false, true] {
        for (_, dialect, records, width) in &candidates {
            match find_header(dialect, records, *width, source, wanted, assume) {
                Ok(layout) => return Ok(Some(layout)),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
            if assume {
                break;
            }
        }
    }
    let unreadable = (!sample.trim_ascii().is_empty()).then(|| Error::Data("no row has its quotes closed".into()));
    first_error.or(unreadable).map_or(Ok(None), Err)
}

fn find_header(
    dialect: &Dialect,
    records: &[(Range<usize>, Vec<String>)],
    width: usize,
    source: &Source,
    wanted: &Wanted,
    assume: bool,
) -> Result<Layout> {
    let found = |names: Vec<String>, first_line: usize| {
        let rows = || records.iter().filter(|(lines, cells)| lines.start >= first_line && cells.len() == names.len());
        let is_padded = |cells: &[String]| {
            cells.len() > 1 && cells.windows(2).all(|pair| pair[0].ends_with(' ') || pair[1].starts_with(' '))
        };
        let padded = rows().all(|(_, cells)| is_padded(cells)) || is_padded(&names);
        let mut selection = wanted.select(&names)?;
        selection.semicolons = dialect.delimiter == b';';
        Ok(Layout { dialect: Dialect { padded, ..dialect.clone() }, selection, names, first_line })
    };
    let Some((lines, first)) = records.iter().find(|(_, cells)| cells.len() == width) else {
        return Err(Error::Data("the file has no rows".into()));
    };
    let numbered = || (1..=width).map(|position| format!("column {position}")).collect();
    match &source.header {
        Some(Header::Names(names)) => return found(names.clone(), lines.start),
        Some(Header::Present(false)) if !wanted.is_guessing() => return found(numbered(), lines.start),
        Some(Header::Present(false)) => {}
        None if wanted.is_by_position() && wanted.recognised(first) < 2 => return found(numbered(), lines.start),
        _ if wanted.is_by_position() => return found(first.clone(), lines.end),
        _ => {
            let could_head = |cells: &Vec<String>| cells.len() * 2 > width || records.len() < 8;
            let headers = records.iter().filter(|(_, cells)| could_head(cells) && wanted.select(cells).is_ok());
            // A title such as "user, item and time" may pass too, but is not as wide as the rows.
            if let Some((lines, names)) = headers.min_by_key(|(_, cells)| cells.len() != width) {
                return found(names.clone(), lines.end);
            }
        }
    }

    let is_figures =
        |cell: &String| cell.trim().parse::<f64>().is_ok() || cell.bytes().filter(u8::is_ascii_digit).count() > 5;
    let is_data = source.header == Some(Header::Present(false)) || first.iter().any(is_figures);
    let movielens = (dialect.spelled == b"::" && width == 4).then_some(&["user", "item", "rating", "time"][..]);
    let assumed = movielens.unwrap_or(wanted.layout);
    if assume && wanted.is_guessing() && width <= assumed.len() && (is_data || width == 1) {
        return found(assumed[..width].iter().map(|name| name.to_string()).collect(), lines.start);
    } else if first.iter().any(|cell| cell.contains(" HTTP/")) {
        return Err(Error::Settings("this seems to be an access log: set `pattern = \"nginx\"`, and `columns`".into()));
    } else if !is_data {
        return found(first.clone(), lines.end);
    }
    Err(Error::Settings(format!(
        "the file seems to have no header, so which column is which is ambiguous: give their positions, as in \
         `columns = {{ user = 1, item = 2 }}`, with `action`, `time` and `rating` if it has them (its first row is {})",
        crate::spelling::quoted(first.join(", "))
    )))
}

/// The first records that are not blank, each with the line on which it starts and the line after it.
fn first_records(dialect: &Dialect, text: &[u8]) -> Vec<(Range<usize>, Vec<String>)> {
    let (text, mut records, mut fields) = (dialect.narrowed(text), Vec::new(), Vec::new());
    let (mut at, mut line) = (0, 0);
    while at < text.len() && records.len() < SAMPLE_ROWS {
        let next = dialect.record(&text, at, &mut fields).unwrap_or_else(|(next, _)| next).min(text.len());
        let cells: Vec<String> =
            fields.iter().map(|field| String::from_utf8_lossy(&field.unescaped(&text)).into()).collect();
        let after = line + memchr::memchr_iter(dialect.newline, &text[at..next - 1]).count() + 1;
        if cells.iter().any(|cell| !cell.trim().is_empty()) {
            records.push((line..after, cells));
        }
        (at, line) = (next, after);
    }
    records
}
