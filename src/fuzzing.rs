//! What must hold for each parser, whatever its input. The fuzz targets and the property tests share these checks.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};

use crate::api::{
    ContinueToken, FieldSelector, Form, IncludeObject, LabelSelector, Query, ReadOptions, RequestInfo, escape,
    impersonation, negotiate, strip_prefixes,
};
pub use crate::feed::{
    checks::{cached_object, list_body, watch_stream},
    protobuf_checks::protobuf,
};

/// A path and query.
pub fn request_target(data: &[u8]) {
    let target = String::from_utf8_lossy(data);
    let stripped = without_prefixes(&target);
    let (path, query) = stripped.split_once('?').unwrap_or((stripped, ""));
    let query = Query::parse(query);
    let respelled: Vec<_> = query.pairs().map(|(key, value)| format!("{}={}", escape(key), escape(value))).collect();
    assert!(Query::parse(&respelled.join("&")).pairs().eq(query.pairs()), "escaping changed the query");

    let Some(info) = RequestInfo::classify(&Method::GET, path, &query).filter(RequestInfo::is_collection_read) else {
        return;
    };
    let request = &info.attributes;
    if let Ok(options) = ReadOptions::parse(&info, &query)
        && !request.name.is_empty()
    {
        let selected = options.fields.required("metadata.name");
        assert_eq!(selected, Some(&*request.name), "the name that is authorized is not the one that is selected");
    }
    if info.plain_path && !info.legacy_watch {
        let own_path = request.kind.path(&request.namespace);
        let own = RequestInfo::classify(&Method::GET, &own_path, &query).map(|info| info.attributes);
        assert_eq!(own.as_ref(), Some(request), "the proxy's own path for this collection means another");
    }
}

fn without_prefixes(target: &str) -> &str {
    let (prefix, rest) = strip_prefixes(target);
    assert!(rest == "/" || target.ends_with(rest), "what is left was not sent");
    let Ok(prefix) = prefix else { return rest };
    assert!(!rest.starts_with("/as/"), "an /as/ would go upstream");
    let hops = impersonation::hops(prefix, &HeaderMap::new()).expect("a prefix makes a valid header");
    assert_eq!(hops.len(), usize::from(prefix.is_some()));
    for hop in hops {
        let [need] = &hop.needs[..] else { panic!("a prefix needs exactly one right") };
        assert_eq!((need.verb, &*need.kind.resource), ("impersonate", "serviceaccounts"));
        assert_eq!(hop.target.user(), format!("system:serviceaccount:{}:{}", need.namespace, need.name));
        let segments: Vec<_> = target.split('?').next().unwrap_or_default().split('/').collect();
        let (["", "as", namespace, name, ..] | ["", "t", _, "as", namespace, name, ..]) = segments[..] else {
            panic!("an account was read from outside the prefix");
        };
        assert_eq!((namespace, name), (&*need.namespace, &*need.name), "the account is not the one that was spelled");
    }
    rest
}

/// A label selector or a field selector.
pub fn selector(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(fields) = FieldSelector::parse(&text) {
        let again = FieldSelector::parse(&fields.to_string()).expect("a printed selector parses");
        let within = |left: &FieldSelector, right: &FieldSelector| left.terms.iter().all(|it| right.terms.contains(it));
        assert!(within(&fields, &again) && within(&again, &fields), "printing changed the field selector");
    }
    let verdicts = |text: &str| {
        let labels = LabelSelector::parse(text).ok().filter(|labels| !labels.is_empty())?;
        Some([None, Some(""), Some("a"), Some("5")].map(|value| labels.matches(|_| value)))
    };
    let plain = verdicts(&text);
    assert_eq!(plain, verdicts(&format!(" {} ", text.replace(',', " , "))), "spaces changed the label selector");
    assert!(plain.is_none() || plain == verdicts(&format!("{text},{text}")), "repeating it changed its meaning");
}

/// The value of an `Accept` header.
pub fn accept(data: &[u8]) {
    let form = |accept: &[u8], watch| {
        let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_bytes(accept).ok()?)]);
        negotiate(&headers, watch, IncludeObject::Metadata)
    };
    let (list, watch) = (form(data, false), form(data, true));
    if !matches!(list.or(watch), Some(Form::Metadata(_))) {
        assert_eq!(list, watch, "only the metadata forms differ between lists and watches");
    }
    if !data.is_empty() {
        let with_protobuf = [b"application/vnd.kubernetes.protobuf,", data].concat();
        assert_eq!(form(&with_protobuf, false), list, "a preference for protobuf changed the form in JSON");
    }
}

/// A token, or the key that one is to hold.
pub fn continue_token(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let holding_text = ContinueToken { revision: 7, scope_digest: data.len() as u64, after: text.to_string() };
    for token in ContinueToken::decode(&text).into_iter().chain([holding_text]) {
        let encoded = token.encode();
        assert!(token.revision > 0 && !ContinueToken::is_servers(&encoded));
        assert_eq!(ContinueToken::decode(&encoded), Some(token));
    }
    assert!(!(ContinueToken::is_servers(&text) && ContinueToken::decode(&text).is_some()));
    assert!(ContinueToken::is_servers(&ContinueToken::for_server(7, &text)));
}

/// Lines of `NAME:VALUE`, each of which is a header `Impersonate-NAME`.
pub fn impersonation_headers(data: &[u8]) {
    let mut headers = HeaderMap::new();
    for line in data.split(|byte| *byte == b'\n').take(100) {
        let (name, value) = memchr::memchr(b':', line).map_or((line, &[][..]), |at| (&line[..at], &line[at + 1..]));
        let name = HeaderName::from_bytes(&[b"impersonate-", name].concat());
        if let (Ok(name), Ok(value)) = (name, HeaderValue::from_bytes(value)) {
            headers.append(name, value);
        }
    }
    let Ok(Some(asked)) = impersonation::requested(&headers) else { return };
    let target = &asked.target;
    let needed =
        |resource: &str, name: &str| asked.needs.iter().any(|it| it.kind.resource == resource && it.name == name);
    let is_account = target.service_account_namespace().is_some();
    let account = target.user().rsplit(':').next().unwrap_or_default();
    assert!(if is_account { needed("serviceaccounts", account) } else { needed("users", target.user()) });
    for group in target.groups() {
        let implied = matches!(&**group, "system:authenticated" | "system:unauthenticated")
            || (is_account && group.starts_with("system:serviceaccounts"));
        assert!(implied || needed("groups", group), "the group {group:?} needs no right");
    }
    assert!(target.uid().is_none_or(|uid| needed("uids", uid)));
    assert!(target.extra().values().flatten().all(|value| needed("userextras", value)));

    if impersonation::apply(target, &mut headers).is_ok() {
        let upstream = impersonation::requested(&headers).ok().flatten().map(|it| it.target);
        assert_eq!(upstream.as_ref(), Some(target), "the server would see another identity");
    }
    if impersonation::repeat(Some(&asked), &mut headers).is_ok() {
        let upstream = impersonation::requested(&headers).ok().flatten().map(|it| (it.target, it.needs));
        assert_eq!(upstream, Some((asked.target, asked.needs)), "the server would be asked for something else");
    }
}
