//! Field selectors.

use std::fmt::{self, Display};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector {
    pub terms: Vec<FieldTerm>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldTerm {
    pub field: String,
    pub value: String,
    pub equal: bool,
}

impl FieldSelector {
    pub fn parse(selector: &str) -> Result<Self, String> {
        let mut terms = split_terms(selector);
        // The server sorts first, which decides the name that it authorizes when there are several.
        terms.sort_unstable();
        let terms = terms.into_iter().filter(|term| !term.is_empty()).map(|term| {
            parse_term(term).ok_or_else(|| format!("invalid field selector {selector:?}: cannot understand {term:?}"))
        });
        Ok(Self { terms: terms.collect::<Result<_, _>>()? })
    }

    /// The value that `field` must have.
    pub fn required(&self, field: &str) -> Option<&str> {
        self.terms.iter().find(|term| term.equal && term.field == field).map(|term| &*term.value)
    }

    pub fn require(&mut self, field: &str, value: &str) {
        self.terms.push(FieldTerm { field: field.to_owned(), value: value.to_owned(), equal: true });
    }
}

impl Display for FieldSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, FieldTerm { field, value, equal }) in self.terms.iter().enumerate() {
            let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
            write!(
                formatter,
                "{}{field}{}{value}",
                if index == 0 { "" } else { "," },
                if *equal { "=" } else { "!=" }
            )?;
        }
        Ok(())
    }
}

fn split_terms(selector: &str) -> Vec<&str> {
    let mut escaped = false;
    let ends_term = |character| {
        let ends = character == ',' && !escaped;
        escaped = character == '\\' && !escaped;
        ends
    };
    selector.split(ends_term).collect()
}

fn parse_term(term: &str) -> Option<FieldTerm> {
    let (left, right) = term.split_once('=')?;
    let (field, equal, escaped) = match left.strip_suffix('!') {
        Some(field) => (field, false, right),
        None => (left, true, right.strip_prefix('=').unwrap_or(right)),
    };
    let mut value = String::new();
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => characters.next().filter(|next| matches!(next, '\\' | ',' | '='))?,
            ',' | '=' => return None,
            plain => plain,
        });
    }
    Some(FieldTerm { field: field.to_owned(), value, equal })
}
