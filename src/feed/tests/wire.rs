use proptest::{prelude::*, sample::select};

use crate::{
    api::Status,
    feed::{
        Object,
        checks::pods,
        event::Change,
        wire::{Lines, UpstreamEvent, parse_event},
    },
    fuzzing,
    properties::{for_all, words},
};

const POD: &str = r#"{"metadata":{"name":"p","namespace":"a","resourceVersion":"7","labels":{"app":"web","ap":null}}}"#;

fn event(change: &str, object: &str) -> String {
    format!("{{\"type\":\"{change}\",\"object\":{object}}}\n")
}

fn table(rows: usize) -> String {
    format!(r#"{{"rows":[{}]}}"#, vec![format!(r#"{{"cells":["p",1],"object":{POD}}}"#); rows].join(","))
}

fn object(json: &str) -> Object {
    Object::parse(&pods(), json, Box::default()).unwrap()
}

#[test]
fn events_are_read_plain_or_from_a_row() {
    for (as_table, body, row) in [(false, POD.to_owned(), ""), (true, table(1), r#""cells":["p",1]"#)] {
        let parse = |change| parse_event(&pods(), as_table, event(change, &body).as_bytes()).unwrap();
        for (name, expected) in [("ADDED", Change::Added), ("MODIFIED", Change::Modified), ("DELETED", Change::Deleted)]
        {
            let UpstreamEvent::Change(change, object) = parse(name) else { panic!("{name} is a change") };
            assert_eq!((change, object.key(), object.revision, &*object.row), (expected, "a/p", 7, row));
        }
        assert!(matches!(parse("BOOKMARK"), UpstreamEvent::Bookmark(7)));
    }
}

#[test]
fn a_bad_event_is_an_error_that_quotes_no_object() {
    for (as_table, line, code) in [
        (false, event("ERROR", r#"{"kind":"Status","code":410,"reason":"Expired"}"#), 410),
        (false, event("UNHEARD_OF", POD), 500),
        (false, event("ADDED", r#"{"metadata":{"name":"web"}}"#), 503),
        (false, event("ADDED", r#"{"metadata":"web"}"#), 503),
        (false, event("ADDED", "null"), 503),
        (false, event("ADDED", POD)[..90].to_owned(), 503),
        (true, event("ADDED", &table(0)), 503),
        (true, event("ADDED", &table(2)), 503),
    ] {
        let status = Status::from(parse_event(&pods(), as_table, line.as_bytes()).err().expect(&line));
        assert!(status.code == code && !status.message.contains("web"), "{line}: {status}");
    }
}

#[test]
fn a_line_without_an_end_is_bounded() {
    let (mut lines, chunk) = (Lines::default(), vec![b' '; 8 << 20]);
    let accepted = (0..20).take_while(|_| lines.push(&chunk).is_ok() && lines.pop().is_none()).count();
    assert_eq!(accepted, 9);
}

#[test]
fn an_item_gains_its_type_and_keeps_its_bytes() {
    let typed = format!(r#"{{"kind":"Pod","apiVersion":"v1",{}"#, &POD[1..]);
    for object in [object(POD), object(&typed)] {
        assert_eq!(object.bytes(), typed.as_bytes());
        assert_eq!(["app", "ap", "a"].map(|key| object.label(key)), [Some("web"), Some(""), None]);
        assert_eq!(object.at_revision(1000).bytes(), typed.replace("\"7\"", "\"1000\"").as_bytes());
    }
}

#[test]
fn a_deeply_nested_object_is_cached_like_any_other() {
    let deep = format!("{}{}", "[".repeat(10_000), "]".repeat(10_000));
    let object = object(&format!(r#"{{"spec":{{"x":{deep},"nodeName":"n"}},"metadata":{{"name":"p","y":{deep}}}}}"#));
    assert_eq!((object.key(), &*object.fields[0]), ("p", "n"));
}

fn objects() -> impl Strategy<Value = String> {
    let metadata = &[
        r#""name":"p""#,
        r#""name" : "\u00e9\"""#,
        r#""namespace":"a""#,
        r#""resourceVersion": "7""#,
        r#""resourceVersion":"1234567""#,
        r#""resourceVersion":null"#,
        r#""labels":{"a":"b","c":null}"#,
        r#""labels":7"#,
        r#""annotations":{"resourceVersion":"7"}"#,
        r#""managedFields":[{"fieldsV1":{"f:~":{}}}]"#,
        r#""managedFields":[{"fieldsV1":{"f:\ud800":{}}}]"#,
    ];
    let others =
        &[r#""kind":"Pod","#, r#""spec":{"nodeName":"n","hostNetwork":true},"#, r#""status":[{"metadata":1}],"#, " "];
    (words(others, "", 2), words(metadata, ",", 3))
        .prop_map(|(others, metadata)| format!(r#"{{{others}"metadata":{{{metadata}}}}}"#))
}

/// Makes each `~` a byte that is not UTF-8.
fn damaged(json: &str) -> Vec<u8> {
    json.bytes().map(|byte| if byte == b'~' { 0xE9 } else { byte }).collect()
}

#[test]
fn any_object_is_cached_as_it_is() {
    for_all(objects(), |json| fuzzing::cached_object(&damaged(&json)));
}

#[test]
fn any_stream_gives_the_same_events_wherever_it_is_cut() {
    let events = (select(&["ADDED", "BOOKMARK", "ERROR"]), objects(), select(&["", "\n", "{\"ty"]));
    for_all((0..40u8, events), |(chunk_size, (change, object, rest))| {
        let stream = [event(change, &object), event(change, &table(1)), rest.into()].concat();
        fuzzing::watch_stream(&[vec![chunk_size], damaged(&stream)].concat());
    });
}

#[test]
fn any_list_gives_the_same_objects_wherever_it_is_cut() {
    let members =
        &[r#""kind":"a [b] {c","#, r#""metadata" : {"items":[{"x":1}]},"#, r#""columns":[{"a":"}"},[]],"#, "\n"];
    for_all(
        (0..40u8, words(members, "", 3), proptest::collection::vec(objects(), 0..3)),
        |(chunk_size, head, items)| {
            let list = format!(r#"{{{head}"items": [{}],"z":[{{}}]}}"#, items.join(" ,"));
            fuzzing::list_body(&[vec![chunk_size], damaged(&list)].concat());
        },
    );
}
