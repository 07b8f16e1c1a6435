//! Label selectors.

use std::{collections::BTreeSet, iter::Peekable, vec};

use super::identity::is_dns_subdomain;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector {
    requirements: Vec<(String, Test)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Test {
    Present,
    Absent,
    OneOf(BTreeSet<String>),
    NoneOf(BTreeSet<String>),
    Above(i64),
    Below(i64),
}

type Tokens<'a> = Peekable<vec::IntoIter<&'a str>>;

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

impl LabelSelector {
    pub fn parse(selector: &str) -> Result<Self, String> {
        let mut tokens = tokenize(selector).into_iter().peekable();
        let mut requirements = Vec::new();
        while tokens.peek().is_some() {
            let separated = requirements.is_empty() || tokens.next() == Some(",");
            let requirement = separated.then(|| parse_requirement(&mut tokens)).flatten();
            requirements.push(requirement.ok_or_else(|| format!("invalid label selector {selector:?}"))?);
        }
        Ok(Self { requirements })
    }

    pub fn len(&self) -> usize {
        self.requirements.len()
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// About the memory of its keys and values.
    pub fn bytes(&self) -> usize {
        let bytes = |text: &String| text.len() + 64;
        let of_test = |test: &Test| match test {
            Test::OneOf(values) | Test::NoneOf(values) => values.iter().map(bytes).sum(),
            _ => 0,
        };
        self.requirements.iter().map(|(key, test)| bytes(key) + of_test(test)).sum()
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements.iter().all(|(key, test)| {
            let value = label(key);
            let among = |values: &BTreeSet<String>| value.is_some_and(|value| values.contains(value));
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::OneOf(values) => among(values),
                Test::NoneOf(values) => !among(values),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

fn tokenize(selector: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = selector.trim_start_matches(SPACES);
    while !rest.is_empty() {
        let length = match rest.find(|character| SYMBOLS.contains(&character) || SPACES.contains(&character)) {
            Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
            Some(0) => 1,
            Some(end) => end,
            None => rest.len(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start_matches(SPACES);
    }
    tokens
}

fn parse_requirement(tokens: &mut Tokens<'_>) -> Option<(String, Test)> {
    let negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next().filter(|key| is_key(key))?.to_owned();
    if negated {
        return Some((key, Test::Absent));
    }
    let test = match tokens.next_if(|token| *token != ",") {
        None => Test::Present,
        Some("=" | "==") => Test::OneOf([parse_value(tokens)?].into()),
        Some("!=") => Test::NoneOf([parse_value(tokens)?].into()),
        Some("in") => Test::OneOf(parse_set(tokens)?),
        Some("notin") => Test::NoneOf(parse_set(tokens)?),
        Some(">") => Test::Above(parse_value(tokens)?.parse().ok()?),
        Some("<") => Test::Below(parse_value(tokens)?.parse().ok()?),
        Some(_) => return None,
    };
    Some((key, test))
}

/// A missing value is the empty one.
fn parse_value(tokens: &mut Tokens<'_>) -> Option<String> {
    match tokens.next_if(|token| !token.starts_with(SYMBOLS)) {
        Some(value) => is_name(value).then(|| value.to_owned()),
        None => Some(String::new()),
    }
}

fn parse_set(tokens: &mut Tokens<'_>) -> Option<BTreeSet<String>> {
    tokens.next_if_eq(&"(")?;
    let mut values = vec![parse_value(tokens)?];
    while tokens.next_if_eq(&",").is_some() {
        values.push(parse_value(tokens)?);
    }
    tokens.next_if_eq(&")")?;
    // Servers disagree on a set that ends in two commas, so it is left to them.
    (values.len() < 3 || values[values.len() - 2..].iter().any(|value| !value.is_empty()))
        .then(|| values.into_iter().collect())
}

fn is_key(key: &str) -> bool {
    key.split_once('/').map_or_else(|| is_name(key), |(prefix, name)| is_dns_subdomain(prefix) && is_name(name))
}

fn is_name(text: &str) -> bool {
    let alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|character| alphanumeric(character) || matches!(character, '-' | '_' | '.'))
}
