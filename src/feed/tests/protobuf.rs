use std::sync::Arc;

use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    api::{
        Encoding, Status, TypeKey,
        protobuf::{ENVELOPE_TAIL, envelope_head, message, put_frame},
    },
    feed::{
        Object, ResourceType,
        fields::{Field, recent_fields},
        protobuf_checks::{changed_object, cut_list, listed_objects, protobuf_pods},
        wire::{Lines, parse_event},
    },
    fuzzing,
    properties::for_all,
};

fn frame(event_type: &str, object: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    put_frame(&mut frame, event_type, &envelope_head("v1", "Pod"), object);
    frame
}

fn list(objects: &[Vec<u8>]) -> Vec<u8> {
    let items = objects.iter().flat_map(|object| message(&[(2, object)]));
    let list: Vec<_> = message(&[(1, &message(&[(2, b"9")]))]).into_iter().chain(items).collect();
    [&envelope_head("v1", "PodList"), &message(&[(2, &list)]), ENVELOPE_TAIL].concat()
}

/// With fields of every wire type that the proxy does not know.
fn objects() -> impl Strategy<Value = Vec<u8>> {
    let pair = |key: &[u8]| message(&[(1, key), (2, b"false")]);
    let unknown = [&b"\xf8\x06\x81\x01"[..], b"\xf9\x0612345678", b"\xfd\x061234"].map(<[u8]>::to_vec);
    let metadata = [
        message(&[(1, b"p")]),
        message(&[(1, b"\xe9\x80")]),
        message(&[(3, b"a")]),
        message(&[(6, b"7")]),
        message(&[(6, b"1234567")]),
        message(&[(11, &pair(b"app"))]),
        message(&[(12, &pair(b"mark"))]),
        message(&[(17, &[0xff; 120])]),
    ];
    let others = [message(&[(2, &message(&[(10, b"node")]))]), message(&[(900, &[0; 200])])];
    let some_of =
        |fields: &[Vec<u8>], most| vec(select([fields, &unknown].concat()), 0..most).prop_map(|it| it.concat());
    (some_of(&others, 2), some_of(&metadata, 7), some_of(&others, 3))
        .prop_map(|(before, metadata, after)| [before, message(&[(1, &metadata)]), after].concat())
}

#[test]
fn any_object_list_or_stream_is_read_as_a_client_would_even_when_damaged() {
    for_all((0..40u8, vec(objects(), 1..4), any::<(usize, u8)>()), |(chunk_size, objects, (at, byte))| {
        assert!(objects.iter().all(|object| Object::parse_protobuf(&protobuf_pods(), object).is_ok()));
        let stream = objects.iter().flat_map(|object| frame("ADDED", object)).collect();
        for mut input in [objects[0].clone(), list(&objects), stream] {
            fuzzing::protobuf(&[&[chunk_size], &*input].concat());
            let at = at % input.len();
            input[at] = byte;
            fuzzing::protobuf(&[&[chunk_size], &*input].concat());
        }
    });
}

#[test]
fn the_oracle_takes_what_a_server_would_send() {
    let pod = message(&[(1, &message(&[(1, b"web"), (6, b"7")])), (2, &message(&[(10, b"node")])), (900, b"new")]);
    assert_eq!(changed_object(&frame("ADDED", &pod)).as_ref(), Some(&pod));
    let pods = vec![pod; 2];
    assert_eq!(listed_objects(&list(&pods)), Some(pods));
}

#[test]
fn a_list_that_is_cut_off_is_an_error() {
    for_all((1..40usize, vec(objects(), 0..4), any::<usize>()), |(chunk_size, objects, end)| {
        let body = list(&objects);
        assert!(cut_list(&body[..end % (body.len() - ENVELOPE_TAIL.len())], chunk_size).is_err());
        assert_eq!(cut_list(&body, chunk_size), Ok(objects));
    });
}

#[test]
fn a_bad_frame_is_an_error_that_quotes_no_object() {
    let metadata = message(&[(1, &message(&[(1, b"web"), (6, b"7")]))]);
    for (frame, code) in [
        (Status::expired("too old").to_watch_event(Encoding::Protobuf), 410),
        (frame("UNHEARD_OF", &[&*metadata, &message(&[(3, b"web")])].concat()), 500),
        (frame("ADDED", &message(&[(1, &message(&[(1, b"web")]))])), 503),
        (frame("ADDED", &message(&[(2, b"web")])), 503),
        (frame("ADDED", &metadata.repeat(2)), 503),
        (frame("ADDED", &metadata[..metadata.len() - 1]), 503),
        (frame("ADDED", &metadata)[..30].to_vec(), 503),
    ] {
        let status = Status::from(parse_event(&protobuf_pods(), false, &frame).err().expect("an error"));
        assert!(status.code == code && !status.message.contains("web"), "{}: {status}", frame.escape_ascii());
    }
    assert!(Lines::new(Encoding::Protobuf).push(br#"{"type":"#).is_err(), "JSON passed for a long frame");
}

#[test]
fn a_status_is_the_same_after_a_frame() {
    let sent = Status::future_revision(9, 7);
    let error = parse_event(&protobuf_pods(), false, &sent.to_watch_event(Encoding::Protobuf)).err();
    assert_eq!(Status::from(error.expect("an error")).to_json(), sent.to_json());
}

#[test]
fn owners_are_read_for_the_order_of_a_transition() {
    let [set, job] = [&b"ReplicaSet"[..], b"Job"].map(|kind| message(&[(1, kind), (3, b"owner")]));
    let object = Object::parse_protobuf(&protobuf_pods(), &message(&[(1, &message(&[(13, &set), (13, &job)]))]));
    assert_eq!(object.unwrap().owner_kinds().collect::<Vec<_>>(), ["ReplicaSet", "Job"]);
}

#[test]
fn a_type_stays_in_json_if_one_of_its_fields_has_no_number() {
    let encoding = |kind: ResourceType| Arc::new(kind).in_encoding(Encoding::Protobuf).encoding;
    for resource in ["podcertificaterequests", "clustertrustbundles", "resourceslices"] {
        let group = if resource == "resourceslices" { "resource.k8s.io" } else { "certificates.k8s.io" };
        let mut kind = ResourceType::built_in(TypeKey::new(group, "v1", resource), "Any", false);
        kind.fields.extend(recent_fields(&kind.key).iter().map(|path| Field::at(path)));
        assert_eq!(encoding(kind.clone()), Encoding::Protobuf, "{resource}");
        kind.fields.push(Field::at("spec.unnumbered"));
        assert_eq!(encoding(kind), Encoding::Json);
    }
}
