//! Messages are read as the rows of a log are, and alike in any batch.

use recoflow_data::log::{MessageReader, Rule};
use recoflow_pipeline::Settings;

use super::Host;
use crate::shop::Shop;

/// Each event, and each reject, as text.
fn read(settings: &str, messages: &[&[u8]]) -> Vec<String> {
    let settings = Settings::parse(&format!("[log]\n{settings}")).unwrap();
    let reader = MessageReader::for_broker(&settings.log[0], &Rule::new(&settings.rating).unwrap().actions).unwrap();
    let show = |messages: &[&[u8]]| {
        let arrivals = reader.read(messages).unwrap();
        let events = arrivals.events().into_iter().map(|e| {
            let (sign, time) = (if e.is_undo { "-" } else { "" }, e.time.map(|time| format!(" at {time}")));
            let what = if e.is_rating { "rating" } else { e.action };
            (e.record.clone(), format!("{} {} {sign}{what} {}{}", e.user, e.item, e.amount, time.unwrap_or_default()))
        });
        let mut all =
            Vec::from_iter(events.chain(arrivals.rejects.iter().map(|(at, why)| (at.clone(), format!("! {why}")))));
        let account = &arrivals.account;
        assert_eq!(account.read, all.len() as u64 + account.dropped.values().sum::<u64>() - unknown(account));
        all.sort_by_key(|(at, _)| (at.message, at.bytes.start));
        Vec::from_iter(all.into_iter().map(|(_, text)| text))
    };
    let together = show(messages);
    assert_eq!(together, Vec::from_iter(messages.iter().flat_map(|message| show(&[message]))));
    together
}

fn unknown(account: &recoflow_data::log::Account) -> u64 {
    account.dropped.get("unknown action").copied().unwrap_or(0)
}

fn assert_starts(found: &[String], expected: &[&str]) {
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    assert!(found.iter().zip(expected).all(|(found, start)| found.starts_with(start)), "{found:#?}");
}

#[test]
fn json_messages_of_any_shape_are_read_and_a_bad_one_costs_no_other() {
    let found = read(
        "",
        &[
            br#"{"user_id": 7, "sku": "a", "event": "AddToCart", "ts": "2024-03-01T00:00:00Z", "qty": 2}"#,
            b"{\n  \"customer\": {\"id\": \"b\"},\n  \"product\": {\"id\": \"c\\u00e9\"},\n  \"type\": \"refund\"\n}",
            br#"{"user": "u", "item": "#,
            br#"[{"user": "u", "item": "1"}, 5, {"user": "u", "item": "2", "stars": 4}]"#,
            b"{\"user\": \"u\", \"item\": \"3\", \"action\": \"zoom\"}\nnonsense\n{\"user\": \"u\", \"item\": \"4\"}\n",
            br#"{"user": "u", "item": "5", "time": "03/04/2024"}"#,
            b"{\"user\": \"u\", \"item\": \"6\", \"title\": \"\xff \\ud83d\"}",
            b"{\"user\": \"u\", \"item\": \"\xff\"}",
            br#"{"page": "/"}"#,
            b"",
        ],
    );
    let expected = [
        "7 a cart 2 at 1709251200000",
        "b cé -purchase 1",
        "! invalid JSON",
        "u 1  1",
        "! invalid JSON",
        "u 2 rating 4",
        "u 3 zoom 1",
        "! invalid JSON",
        "u 4  1",
        "! cannot tell the day from the month",
        "u 6  1",
        "! ",
        "! no user column",
    ];
    assert_starts(&found, &expected);
}

#[test]
fn mapping_and_filters_apply_though_a_message_lacks_their_fields() {
    let settings =
        "columns = { user = 'who.id', item = { column = 'url', parameter = 'sku' }, action = 'kind', time = 'at' }
        actions = { 1 = 'cart' }
        time_zone = '+01:00'
        drop = [{ column = 'agent', pattern = 'bot' }]";
    let messages: [&[u8]; 4] = [
        br#"{"who": {"id": "u"}, "url": "/p?sku=a%20b", "kind": 1, "at": "1970-01-01 01:00:01"}"#,
        br#"{"who": {"id": "u"}, "url": "/p?sku=c", "kind": 1, "agent": "googlebot"}"#,
        br#"{"who": null, "url": "/p?sku=d", "kind": 1}"#,
        br#"{"Who": {"ID": "v"}, "url": "/p?sku=e", "kind": "buy"}"#,
    ];
    assert_eq!(read(settings, &messages), ["u a b cart 1 at 1000", "v e purchase 1"]);
}

#[test]
fn delimited_and_patterned_messages_are_read() {
    let messages: [&[u8]; 5] = [b"u,a,view", b"u,\"b,view", b"u,\"c\nd\",cart\nv,e\",view\r\n", b"u", b"u,f,view,more"];
    let named = read("header = ['user', 'item', 'action']", &messages);
    assert_starts(&named, &["u a view", "! a quote", "u c\nd cart", "v e\" view", "! 1 field", "! 4 field"]);
    let by_position = "columns = { user = 2, item = 1 }\ndelimiter = '::'\nencoding = 'windows-1252'";
    assert_eq!(read(by_position, &[b"caf\xe9::u::x::y", b"b:: v"]), ["u café  1", " v b  1"]);
    let lines = read(r"pattern = '^(?<user>\w+) saw (?<item>\w+)'", &[b"ann saw a\nnothing\nbob saw b"]);
    assert_starts(&lines, &["ann a", "! the line does not match", "bob b"]);
}

#[test]
fn wrong_settings_of_a_stream_are_refused_without_their_passwords() {
    let shop = Shop::new();
    let kafka = "name = 'k'\nkafka = { brokers = ['127.0.0.1:1'], topics = ['t']";
    for (source, words) in [
        ("paths = ['a.log']\nfollow = true".to_owned(), "needs a `name`"),
        ("name = 'Web shop'\npaths = ['a.log']".into(), "small letters"),
        ("name = 'a'\nfollow = true".into(), "needs `paths`"),
        ("name = 'a'\npaths = ['a']\n[[log]]\nname = 'a'\npaths = ['b']".into(), "two sources"),
        ("name = 'a'\nredis = { url = 'http://:hunter2@x', key = 'k' }".into(), "redis://"),
        (format!("{kafka} }}\nformat = 'csv'"), "no header"),
        (format!("{kafka} }}\nformat = 'parquet'"), "can be streamed"),
        (format!("{kafka}, password = 'hunter2' }}"), "go together"),
        (format!("{kafka}, sasl = 'plain', username = 'u', password = '$hunter2' }}"), "is not set"),
    ] {
        let host = Host::new(&shop, &format!("[[log]]\n{source}"));
        let message = host.context.start_inflow(&host.shelf, true).err().unwrap().to_string();
        assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
    }
}
