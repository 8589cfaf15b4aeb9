//! Comparing names as people type them, and quoting their text in messages.

/// A column or action name without its letter case, spaces and joining marks.
pub fn plain(name: &str) -> String {
    let name = name.trim();
    // A leading minus is a sign: actions `-1` and `1` differ.
    let kept = |&(at, c): &(usize, char)| !(c.is_whitespace() || matches!(c, '_' | '\u{feff}') || (c == '-' && at > 0));
    // Chinese and Japanese keyboards type wide forms of the ASCII letters.
    let narrow = |c: char| if ('！'..='～').contains(&c) { char::from((c as u32 - 0xFEE0) as u8) } else { c };
    name.char_indices().filter(kept).flat_map(|(_, c)| narrow(c).to_lowercase()).collect()
}

/// " (did you mean `x`?)" if one of `known` is close to `typed`, and otherwise nothing.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&plain(typed), &plain(name)), name));
    let closest = scored.filter(|(score, _)| *score > 0.78).max_by(|a, b| a.0.total_cmp(&b.0));
    closest.map(|(_, name)| format!(" (did you mean `{name}`?)")).unwrap_or_default()
}

/// Text from a file, short enough for a message and harmless in a terminal.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    let text = String::from_utf8_lossy(text.as_ref());
    let more = if text.chars().nth(60).is_some() { "…" } else { "" };
    format!("`{}{more}`", printable(&text.chars().take(60).collect::<String>()))
}

/// The text with control characters spelled out.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// 1234567 as "1,234,567".
pub fn grouped(number: impl TryInto<u64>) -> String {
    let digits = number.try_into().unwrap_or(u64::MAX).to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
