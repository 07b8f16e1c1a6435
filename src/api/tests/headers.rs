use http::{HeaderMap, HeaderName};

use crate::{
    api::{Form, IncludeObject, MetaVersion, accepts_gzip, impersonation, negotiate, negotiate_protobuf},
    fuzzing,
    properties::{for_all, words},
};

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())).collect()
}

#[test]
fn accept_picks_the_form_or_leaves_it_to_the_server() {
    let (object, metadata) = (Some(Form::Object), Some(Form::Metadata(MetaVersion::V1)));
    let table = Some(Form::Table(MetaVersion::V1, IncludeObject::None));
    for (accept, list, watch) in [
        ("", object, object),
        ("PROTOBUF, */*", object, object),
        ("PROTOBUF", None, None),
        ("application/yaml,JSON", None, None),
        ("text/html", None, None),
        ("JSON;stream=watch", object, object),
        ("JSON;q=0", object, object),
        ("JSON;as=Table;META,JSON", table, table),
        ("JSON;as=Table;META;q=0.5,JSON", object, object),
        ("*/*,JSON; as=Table; META", table, table),
        ("JSON;as=Table;g=meta.k8s.io;v=v2,JSON", object, object),
        ("JSON;as=Table", None, None),
        ("PROTOBUF;as=PartialObjectMetadataList;META,JSON;as=PartialObjectMetadataList;META,JSON", metadata, None),
        ("JSON;as=PartialObjectMetadata;META,JSON", None, metadata),
    ] {
        let accept = accept.replace("PROTOBUF", "application/vnd.kubernetes.protobuf");
        let accept = accept.replace("JSON", "application/json").replace("META", "g=meta.k8s.io;v=v1");
        let form = |watch| negotiate(&headers(&[("accept", &accept)]), watch, IncludeObject::None);
        assert_eq!((form(false), form(true)), (list, watch), "{accept}");
    }
}

#[test]
fn protobuf_is_for_those_who_prefer_it() {
    let (object, metadata) = (Some(Form::Object), Some(Form::Metadata(MetaVersion::V1)));
    for (accept, list, watch) in [
        ("PROTOBUF", object, object),
        ("PROTOBUF,JSON", object, object),
        ("*/*,PROTOBUF;stream=watch", object, object),
        ("application/cbor,PROTOBUF", object, object),
        ("*/*", None, None),
        ("JSON,PROTOBUF", None, None),
        ("PROTOBUF;q=0.5,JSON", None, None),
        ("PROTOBUF;as=Table;META,JSON;as=Table;META", None, None),
        ("PROTOBUF;as=PartialObjectMetadataList;META,JSON", metadata, None),
        ("PROTOBUF;as=PartialObjectMetadata;META,JSON", None, metadata),
        ("PROTOBUF;as=PartialObjectMetadataList;METAbeta1,JSON", None, None),
    ] {
        let accept = accept.replace("PROTOBUF", "application/vnd.kubernetes.protobuf");
        let accept = accept.replace("JSON", "application/json").replace("META", "g=meta.k8s.io;v=v1");
        let form = |watch| negotiate_protobuf(&headers(&[("accept", &accept)]), watch);
        assert_eq!((form(false), form(true)), (list, watch), "{accept}");
    }
}

#[test]
fn gzip_has_to_be_named_plainly() {
    for (encodings, gzip) in [("gzip", true), ("br, gzip", true), ("gzip;q=1", false), ("*", false), ("", false)] {
        assert_eq!(accepts_gzip(&headers(&[("accept-encoding", encodings)])), gzip, "{encodings}");
    }
}

#[test]
fn any_accept_header_is_read_consistently() {
    let parts = &[
        "application/json",
        ",application/json",
        ",*/*",
        ",application/yaml",
        ",",
        ";as=Table;g=meta.k8s.io;v=v1",
        ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1beta1",
        ";as=PartialObjectMetadataList",
        ";q=0.5",
        ";q=NaN",
        ";stream=",
        "é",
    ];
    for_all(words(parts, "", 6), |accept| fuzzing::accept(accept.as_bytes()));
}

#[test]
fn impersonation_needs_a_right_for_each_part() {
    let pairs = [
        ("impersonate-user", "ann"),
        ("impersonate-user", "ignored"),
        ("impersonate-group", "a,b"),
        ("impersonate-uid", "7"),
        ("Impersonate-Extra-Site%2F%41", "x"),
    ];
    let asked = impersonation::requested(&headers(&pairs)).unwrap().unwrap();
    let needs: Vec<_> = asked.needs.iter().map(|it| format!("{} {} {}", it.kind, it.subresource, it.name)).collect();
    let expected =
        ["users  ann", "groups  a,b", "userextras.authentication.k8s.io site/A x", "uids.authentication.k8s.io  7"];
    assert_eq!(needs, expected);
    assert_eq!(asked.target.groups(), ["a,b", "system:authenticated"]);
}

#[test]
fn an_account_gets_its_groups_only_if_none_is_named() {
    let account = ("impersonate-user", "system:serviceaccount:a:dev");
    let alone = impersonation::requested(&headers(&[account])).unwrap().unwrap();
    assert_eq!(alone.target.groups(), ["system:serviceaccounts", "system:serviceaccounts:a", "system:authenticated"]);
    let need = &alone.needs[0];
    assert_eq!([&need.kind.resource, &need.namespace, &need.name], ["serviceaccounts", "a", "dev"]);
    let grouped = impersonation::requested(&headers(&[account, ("impersonate-group", "g")])).unwrap().unwrap();
    assert_eq!(grouped.target.groups(), ["g", "system:authenticated"]);
}

#[test]
fn impersonation_that_the_server_would_read_otherwise_is_refused() {
    assert!(impersonation::requested(&headers(&[("impersonate-user", "")])).unwrap().is_none());
    for pairs in [
        &[("impersonate-group", "g")][..],
        &[("impersonate-user", ""), ("impersonate-uid", "7")],
        &[("impersonate-user", " ann")],
        &[("impersonate-user", "a\tb")],
        &[("impersonate-user", "ann"), ("impersonate-group", "")],
        &[("impersonate-user", "ann"), ("impersonate-extra-%0a", "x")],
    ] {
        assert!(impersonation::requested(&headers(pairs)).is_err_and(|status| status.code == 400), "{pairs:?}");
    }
}

#[test]
fn any_impersonation_reaches_the_server_unchanged() {
    let lines = &[
        "user:ann",
        "user:é",
        "user:system:anonymous",
        "user:system:serviceaccount:a:dev",
        "user:system:serviceaccount:A:dev",
        "user:",
        "group:system:masters",
        "group:system:unauthenticated",
        "group:g ",
        "uid:7",
        "extra-a%2Fb%41:x",
        "extra-%ff%25:",
        "other:x",
    ];
    for_all(words(lines, "\n", 5), |lines| fuzzing::impersonation_headers(lines.as_bytes()));
}
