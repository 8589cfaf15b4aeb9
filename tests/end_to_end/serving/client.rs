//! A running `recoflow serve`, and requests to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::shop::{Shop, text, wait_until};

pub struct Serving {
    pub child: Child,
    pub address: String,
    pub log: Arc<Mutex<Vec<String>>>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub text: String,
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("{}", self.log.lock().unwrap().join("\n"));
        }
    }
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Reply {
        let mut all = String::new();
        stream.read_to_string(&mut all).unwrap();
        let (head, text) = all.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), text: text.to_owned() }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(matches!(self.status, 200 | 204), "{self:?}");
        if self.status == 204 { Value::Null } else { serde_json::from_str(&self.text).unwrap() }
    }

    /// Asserts a problem document with this status, whose detail has the `words`.
    #[track_caller]
    pub fn refused(self, status: u16, words: &str) {
        assert!(self.status == status && self.head.contains("application/problem+json"), "{self:?}");
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert!(problem["status"] == status && text(&problem["detail"]).contains(words), "{self:?}");
    }
}

impl Serving {
    pub fn start(shop: &Shop) -> Serving {
        Serving::with(shop, "serve")
    }

    pub fn with(shop: &Shop, command: &str) -> Serving {
        let mut command = shop.command(&format!("{command} --listen 127.0.0.1:0"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) = (BufReader::new(child.stderr.take().unwrap()).lines(), Arc::<Mutex<Vec<String>>>::default());
        let mut serving = Serving { child, address: String::new(), log: Arc::clone(&log) };
        std::thread::spawn(move || lines.map_while(Result::ok).for_each(|line| log.lock().unwrap().push(line)));
        wait_until("the service listens", || {
            assert!(serving.child.try_wait().unwrap().is_none(), "the service has ended");
            serving.logged("listening").is_some()
        });
        serving.address = text(&serving.logged("listening").unwrap()["url"]).replace("http://", "");
        serving
    }

    pub fn logged(&self, event: &str) -> Option<Value> {
        let log = self.log.lock().unwrap();
        log.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok()).find(|line| line["event"] == event)
    }

    /// Sends all but the body of a request such as `GET /v1/hot`.
    pub fn begin(&self, request: &str, headers: &[&str], length: usize) -> TcpStream {
        let mut head = format!("{request} HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n");
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.address);
        }
        headers.iter().for_each(|header| head += &format!("{header}\r\n"));
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all((head + "\r\n").as_bytes()).unwrap();
        stream
    }

    pub fn raw(&self, request: &str, headers: &[&str], body: &str) -> Reply {
        let mut stream = self.begin(request, headers, body.len());
        stream.write_all(body.as_bytes()).unwrap();
        Reply::read(stream)
    }

    pub fn send(&self, request: &str, body: Value) -> Reply {
        self.raw(request, &[], &if body.is_null() { String::new() } else { body.to_string() })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.raw(&format!("GET {path}"), &[], "").ok()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<String> {
        ids(&self.get(path))
    }

    #[track_caller]
    pub fn page(&self, user: &str, body: Value) -> Value {
        self.send(&format!("POST /v1/users/{}/feed", escaped(user)), body).ok()
    }

    /// The rest of a channel's feed.
    pub fn drain(&self, user: &str, channel: &str) -> Vec<String> {
        let pages = std::iter::repeat_with(|| ids(&self.page(user, json!({"channel": channel, "count": 37}))));
        pages.take_while(|page| !page.is_empty()).flatten().collect()
    }

    /// Waits until the generation that this report published is served.
    pub fn follow(&self, report: &Value) {
        wait_until("the generation is served", || {
            self.get("/readyz")["generation"] == report["published"]["generation"]
        });
    }
}

pub fn ids(list: &Value) -> Vec<String> {
    list["items"].as_array().unwrap().iter().map(|item| text(&item["id"])).collect()
}

pub fn escaped(id: &str) -> String {
    id.bytes()
        .map(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}

/// `i0`, `i1` and so on.
pub fn numbered(numbers: impl Iterator<Item = usize>) -> Vec<String> {
    numbers.map(|n| format!("i{n}")).collect()
}

/// Publishes bare lists, whatever the gate thinks of them.
pub fn publish<T: AsRef<str>>(shop: &Shop, lists: &[(&str, &[T])]) -> Value {
    let rows = lists.iter().flat_map(|(user, items)| {
        items
            .iter()
            .zip(1..)
            .map(move |(item, rank)| format!("{}\n", json!({"user": user, "item": item.as_ref(), "rank": rank})))
    });
    shop.write("lists.jsonl", rows.collect::<String>()).ok("publish lists.jsonl --force")
}

/// A shop whose commands use the store at `url`.
pub fn shop_on(url: &str) -> Shop {
    let mut shop = Shop::new();
    shop.env.push(("RECOFLOW_STORE".into(), url.into()));
    shop
}

/// Generates a small shop of 240 items, with its tables, and runs it. The settings get `more`.
pub fn train(shop: &Shop, more: &str) -> Value {
    shop.ok("generate --users 300 --items 240 --events 9000 --out shop");
    let tables =
        "[log]\npaths = ['shop/events.csv']\n[items]\npaths = ['shop/items.csv']\n[users]\npaths = ['shop/users.csv']";
    shop.settings(&format!("{tables}\n[model]\nrank = 8\niterations = 3\n{more}")).ok("run")
}

/// The log's users and what each has seen, those with the most first.
pub fn customers(shop: &Shop) -> Vec<(String, std::collections::BTreeSet<String>)> {
    let mut seen = std::collections::BTreeMap::<String, std::collections::BTreeSet<String>>::new();
    for line in shop.read("shop/events.csv").lines().skip(1) {
        let mut fields = line.split(',').map(str::to_owned);
        seen.entry(fields.next().unwrap()).or_default().extend(fields.next());
    }
    let mut customers = Vec::from_iter(seen);
    customers.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.len()));
    customers
}
