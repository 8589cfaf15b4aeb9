//! Finding a user in text that could not be read.

/// A message that could not be read has no known user, so the id counts wherever it stands as a word of its own,
/// also as JSON or a URL spells it.
pub fn mentions(text: &str, user: &str) -> bool {
    let is_edge = |beside: Option<char>| !beside.is_some_and(|c| c.is_ascii_alphanumeric());
    let has = |text: &str| {
        let is_word =
            |at: usize| is_edge(text[..at].chars().next_back()) && is_edge(text[at + user.len()..].chars().next());
        text.char_indices().any(|(at, _)| text[at..].starts_with(user) && is_word(at))
    };
    let json = unescaped(text);
    has(text) || has(&json) || has(&percent_encoding::percent_decode_str(&json).decode_utf8_lossy())
}

/// With JSON's escapes read, although the text may be broken JSON.
fn unescaped(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some(at) = text.find('\\') {
        // One character, one code unit, or a surrogate pair.
        let read =
            |length: usize| Some((serde_json::from_str(&format!("\"{}\"", text.get(at..at + length)?)).ok()?, length));
        let (character, length): (String, _) = [2, 6, 12].into_iter().find_map(read).unwrap_or(("\\".into(), 1));
        plain.extend([&text[..at], &character]);
        text = &text[at + length..];
    }
    plain + text
}
