//! What is written comes back, however it is spelled and however it is shared out; what is damaged never panics.

use std::collections::HashMap;

use fastrand::Rng;
use recoflow_data::log::roles::{ITEM, USER};
use recoflow_data::read::{Origin, Share, Source, Table, Wanted, read_vectors};
use recoflow_data::storage::Location;
use recoflow_data::write::{self, Column, Format, Type};
use recoflow_data::{Error, Ids, Result};
use serde_json::value::RawValue;

type Pairs = Vec<[String; 2]>;

/// The rows of all the shares, sorted, and the number of rejects.
fn read(path: &std::path::Path, shares: usize) -> Result<(Pairs, usize)> {
    let (source, mut pairs, mut rejects) = (Source::at([path.display()]), Vec::new(), 0);
    let (wanted, origin) = (Wanted::new(&source, &[USER, ITEM])?, Origin::all(&source)?.remove(0));
    for index in 0..shares {
        let table = Table::open(&source, &origin, &wanted, Share { index, count: shares })?;
        while let Some(rows) = table.next()? {
            pairs.extend((0..rows.len()).map(|row| [0, 1].map(|column| rows.str(column, row).to_owned())));
            rejects += rows.rejects.len();
        }
    }
    pairs.sort();
    Ok((pairs, rejects))
}

/// Mostly plain ids, and now and then one made of `awkward` pieces.
fn pairs(random: &mut Rng, count: usize, awkward: &[&str]) -> Pairs {
    let mut id = || match random.u8(..20) {
        0 => (0..random.usize(1..5)).map(|_| awkward[random.usize(..awkward.len())]).chain(["x"]).collect(),
        _ => (random.u64(..) >> random.u32(..64)).to_string(),
    };
    let mut pairs: Pairs = (0..count).map(|_| [id(), id()]).collect();
    pairs.sort();
    pairs
}

fn write_pairs(path: &std::path::Path, format: Format, pairs: &Pairs) {
    let batches: Vec<_> = pairs.chunks(7000).collect();
    write::table(
        &Location::Disk(path.into()),
        format,
        &[("user", Type::Text), ("item", Type::Text)],
        batches.len(),
        |batch, encoder| {
            encoder.encode(
                &[0, 1].map(|column| Column::Each(batches[batch].iter().map(|pair| &pair[column]).collect::<Ids>())),
            )
        },
    )
    .unwrap();
}

#[test]
fn every_format_gives_back_what_was_written() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let pairs = pairs(&mut random, 30_000, &[",", "\"", "\n", "\r\n", " ", "\\", "用户", ";", "\t", "'"]);
    for format in [Format::Csv, Format::Jsonl, Format::Parquet] {
        let path = folder.path().join(format!("table.{}", format.extension()));
        write_pairs(&path, format, &pairs);
        assert!(read(&path, 1).unwrap() == (pairs.clone(), 0), "{format:?}");
        // A cut inside quotes may be refused, but must never be misread.
        for shares in 2..12 {
            match read(&path, shares) {
                Err(Error::Unsplittable(_)) if format == Format::Csv => {}
                found => assert!(found.unwrap() == (pairs.clone(), 0), "{format:?} in {shares}"),
            }
        }
    }
}

#[test]
fn delimited_text_in_any_dialect() {
    let path = tempfile::NamedTempFile::with_suffix(".txt").unwrap().into_temp_path();
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let (delimiter, newline) = ([",", ";", "\t", "|"][random.usize(..4)], ["\n", "\r\n", "\r"][random.usize(..3)]);
        let (quote_all, count) = (random.bool(), [3, 200, 12_000][random.usize(..3)]);
        let pairs = pairs(&mut random, count, &[",", "\"", newline, ";", "é"]);
        let field = |id: &str| {
            if quote_all || id.ends_with('x') { format!("\"{}\"", id.replace('"', "\"\"")) } else { id.to_owned() }
        };
        let mut text = ["", "\u{feff}", "Export of 3 March\n\n"][random.usize(..3)].replace('\n', newline);
        text += &[" Item ID", "note", "USER_ID "].map(field).join(delimiter);
        for [user, item] in &pairs {
            text += &newline.repeat(if random.u8(..) == 0 { 3 } else { 1 });
            text += &[field(item), ["", "5\" disk"][usize::from(random.u8(..) == 0)].to_owned(), field(user)]
                .join(delimiter);
        }
        std::fs::write(&path, text + ["", newline][random.usize(..2)]).unwrap();
        assert!(read(&path, 1).unwrap() == (pairs, 0), "seed {seed}");
    }
}

#[test]
fn a_quote_that_never_closes_costs_one_row() {
    let path = tempfile::NamedTempFile::with_suffix(".csv").unwrap().into_temp_path();
    std::fs::write(&path, format!("user,item\na,\"broken\n{}c,\"fine\"\n", "b,1\n".repeat(100_000))).unwrap();
    let (pairs, rejects) = read(&path, 1).unwrap();
    assert_eq!((pairs.len(), rejects), (100_001, 1));
}

#[test]
fn two_stray_quotes_do_not_swallow_the_rows_between_them() {
    let path = tempfile::NamedTempFile::with_suffix(".csv").unwrap().into_temp_path();
    std::fs::write(&path, "user,item,title\na,1,\"12 inch\nb,2,x\nc,3,7 single\"\nd,4,\"real\nline, breaks\nhere\"\n")
        .unwrap();
    let (pairs, rejects) = read(&path, 1).unwrap();
    assert_eq!((pairs.concat().concat(), rejects), ("b2c3d4".to_owned(), 1));
}

#[test]
fn damaged_files_never_panic() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(2));
    for format in [Format::Csv, Format::Jsonl, Format::Parquet] {
        let path = folder.path().join(format!("table.{}", format.extension()));
        write_pairs(&path, format, &pairs(&mut random, 12, &["\"", "\n", ","]));
        let (whole, mut noticed) = (std::fs::read(&path).unwrap(), 0);
        for _ in 0..1500 {
            let mut bytes = whole.clone();
            for _ in 0..3 {
                bytes[random.usize(..whole.len())] = *random.choice(b"\"\\,\n\r {}[:\x00\x7F\xFF").unwrap();
            }
            bytes.truncate(random.usize(..whole.len() * 4));
            std::fs::write(&path, bytes).unwrap();
            noticed += usize::from(!matches!(read(&path, random.usize(1..3)), Ok((_, 0))));
        }
        assert!(noticed > 300, "{format:?}: {noticed}");
    }
}

#[test]
fn json_records_that_look_alike_are_read_as_the_library_reads_each() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let values =
        [r#""7""#, r#""a long id, of 用户: {}""#, r#""\"\u0041""#, "12", "-0.50", "0", "true", "null", r#""""#];
    let record = |random: &mut Rng, is_first: bool| {
        let [user, other, item] = [(); 3].map(|()| values[random.usize(..if is_first { 1 } else { values.len() })]);
        let mut line = match random.u8(..3) {
            0 => format!(r#"{{"user":{user},"item":{item}}}"#),
            1 => format!(r#"{{"item": {item}, "a rather long key": {{"user": [{other}, 1]}}, "user": {user}}}"#),
            _ => format!(r#"{{"user":{other},"user":{user},"n":{other}}}"#),
        }
        .into_bytes();
        let at = random.usize(..line.len());
        if !is_first && line[at].is_ascii() && random.u8(..4) == 0 {
            line[at] = random.choice(*b"\"\\{}[],:.-0e \tx").unwrap();
        }
        String::from_utf8(line).unwrap()
    };
    let lines = Vec::from_iter((0..50_000).map(|line| record(&mut random, line < 20)));
    let plainly = |line: &String| {
        let fields: HashMap<String, &RawValue> = serde_json::from_str(line).ok()?;
        let cell = |name: &str| match fields.get(name).map_or("null", |raw| raw.get()) {
            "null" => Some(String::new()),
            text if text.starts_with('"') => serde_json::from_str(text).ok(),
            other => Some(other.to_owned()),
        };
        Some([cell("user")?, cell("item")?])
    };
    let (mut pairs, path) = (Vec::from_iter(lines.iter().filter_map(plainly)), folder.path().join("log.jsonl"));
    pairs.sort();
    std::fs::write(&path, lines.join("\n")).unwrap();
    let rejects = lines.len() - pairs.len();
    assert!(rejects > 1000 && read(&path, 1).unwrap() == (pairs, rejects));
}

#[test]
fn lists_come_back_from_any_row_and_a_damaged_file_never_panics() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let location = Location::Disk(folder.path().join("lists.parquet"));
    let read = |rows| {
        let mut lists = Vec::<Vec<u32>>::new();
        read_vectors(&[location.file()?.unwrap()], rows, |batch| {
            lists.extend(batch.ints("items")?.map(|list| bytemuck::cast_slice(list).to_vec()));
            Ok(())
        })
        .map(|()| lists)
    };
    // Only the last row group has empty lists.
    let list = |row| Vec::from_iter((0..random.usize(usize::from(row < 40)..4).pow(5)).map(|_| random.u32(..)));
    let lists = Vec::from_iter((0..60).map(list));
    write::table(&location, Format::Parquet, &[("id", Type::Int), ("items", Type::IntList)], 3, |batch, encoder| {
        let some = lists[20 * batch..][..20].iter().map(Vec::as_slice).collect();
        encoder.encode(&[Column::Int(vec![0; 20]), Column::Lists(some)])
    })
    .unwrap();
    for rows in [0..60, 7..13, 19..41, 55..60] {
        assert_eq!(read(rows.clone()).unwrap(), lists[rows]);
    }

    let whole = std::fs::read(location.to_string()).unwrap();
    let refusals = (4..200).filter(|&at| {
        let mut damaged = whole.clone();
        damaged[at] = random.u8(..);
        std::fs::write(location.to_string(), damaged).unwrap();
        read(0..60).is_err()
    });
    assert!(refusals.count() > 10);
}
