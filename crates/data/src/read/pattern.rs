//! Lines of text, such as access logs, split by the named groups of a regular expression.

use regex::bytes::Regex;

use super::lines::{Split, Text, filled_lines};
use super::{Opened, Rows, Selection, Source, Span, Wanted, compile};
use crate::{Error, Result};

/// The `combined` format of nginx and Apache. `rest` is whatever a site logs after it.
const NGINX: &str = concat!(
    r#"(?-u)^(?<ip>[^ ]+) [^ ]+ (?<remote_user>[^\[]*) \[(?<time>[^\]]+)\] "#,
    r#""(?:(?<method>[A-Z]+) (?<path>[^ "]+)[^"]*|[^"]*)" (?<status>\d+) (?<bytes>[^ ]+) "#,
    r#""(?<referer>(?:[^"\\]|\\.)*)" "(?<agent>(?:[^"\\]|\\.)*)" ?(?<rest>.*)$"#,
);

pub(super) fn open(text: Text, source: &Source, wanted: &Wanted) -> Result<Opened> {
    let (lines, selection) = plan(source, wanted, text.newline)?;
    Ok(Some((text.into_blocks(0, lines)?, selection)))
}

pub(super) fn plan(source: &Source, wanted: &Wanted, newline: u8) -> Result<(Lines, Selection)> {
    let pattern =
        source.pattern.as_deref().ok_or_else(|| Error::Settings("the `lines` format needs a `pattern`".into()))?;
    let regex = compile(if pattern == "nginx" { NGINX } else { pattern })?;
    let named = regex.capture_names().enumerate().filter_map(|(group, name)| Some((group, name?.to_owned())));
    let (groups, names): (Vec<usize>, Vec<String>) = named.unzip();
    let selection = wanted.select(&names)?;
    let picks = selection.picks.iter().map(|pick| pick.map(|column| groups[column])).collect();
    Ok((Lines { newline, regex, picks }, selection))
}

pub(super) struct Lines {
    newline: u8,
    regex: Regex,
    picks: Vec<Option<usize>>,
}

impl Split for Lines {
    fn split(&self, rows: &mut Rows) -> Result<()> {
        rows.prepare(&self.picks);
        let (text, mut groups) = (std::mem::take(&mut rows.text), self.regex.capture_locations());
        for (line, place) in filled_lines(&text, self.newline) {
            if self.regex.captures_read(&mut groups, &text[place.clone()]).is_none() {
                rows.reject(line, "the line does not match `pattern`".into());
                continue;
            }
            rows.push(line, |column| match self.picks[column].and_then(|group| groups.get(group)) {
                // Access logs write a dash for a value that they lack.
                Some((start, end)) if text[place.start..][start..end] != *b"-" => {
                    (place.start + start..place.start + end).into()
                }
                _ => Span::default(),
            });
        }
        rows.text = text;
        Ok(())
    }
}
