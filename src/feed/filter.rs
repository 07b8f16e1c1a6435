//! A request's selectors, bound to a type.

use super::{fields::Field, kind::ResourceType, object::Object};
use crate::{
    api::{LabelSelector, ReadOptions},
    rbac::Share,
};

/// Bounds what one test of one object costs.
const MAX_TERMS: usize = 32;
const FREE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Name,
    Namespace,
    Field(usize),
}

/// A request's selectors, ready to test objects of one type.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    labels: LabelSelector,
    fields: Box<[(Source, Box<str>, bool)]>,
    bytes: usize,
}

impl Filter {
    /// Fails, naming the part, if the proxy cannot evaluate all of the request. Nothing is ever ignored.
    pub fn new(kind: &ResourceType, options: &ReadOptions) -> Result<Self, String> {
        if let Some((parameter, _)) = options.unknown.first() {
            return Err(format!("the proxy does not know the parameter {parameter:?}"));
        }
        if options.labels.len() + options.fields.terms.len() > MAX_TERMS {
            return Err(format!("the proxy evaluates selectors of at most {MAX_TERMS} terms"));
        }
        // Among cluster-scoped types, only built-in ones with no fields of their own take this one.
        let has_namespace =
            kind.namespaced || (kind.definition.is_none() && !kind.fields.iter().any(Field::is_selectable));
        let fields = options.fields.terms.iter().map(|term| {
            let source = match term.field.as_str() {
                "metadata.name" => Some(Source::Name),
                "metadata.namespace" => has_namespace.then_some(Source::Namespace),
                label => kind.fields.iter().position(|it| it.is_selectable() && it.label == label).map(Source::Field),
            };
            let source = source.ok_or_else(|| format!("field label not supported: {}", term.field))?;
            Ok((source, term.value.as_str().into(), term.equal))
        });
        let bytes = options.labels.bytes() + options.fields.terms.iter().map(|term| term.value.len()).sum::<usize>();
        Ok(Self { labels: options.labels.clone(), fields: fields.collect::<Result<_, String>>()?, bytes })
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    /// Whether no change to an object can move it in or out.
    pub fn is_by_identity(&self) -> bool {
        self.labels.is_empty() && !self.reads_fields()
    }

    pub(super) fn reads_fields(&self) -> bool {
        self.fields.iter().any(|(source, ..)| matches!(source, Source::Field(_)))
    }

    /// Its memory beyond what is part of every watch's fixed cost. One term can list thousands of values.
    pub(super) fn excess_bytes(&self) -> usize {
        self.bytes.saturating_sub(FREE_BYTES)
    }

    /// The cost of testing one object, in a `Stint`'s steps.
    pub(super) fn steps(&self) -> usize {
        1 + 4 * self.labels.len() + self.fields.len()
    }

    pub(super) fn matches(&self, object: &Object) -> bool {
        let holds = |(source, wanted, equal): &(Source, Box<str>, bool)| {
            let value = match source {
                Source::Name => object.name(),
                Source::Namespace => object.namespace(),
                Source::Field(index) => &object.fields[*index],
            };
            (value == &**wanted) == *equal
        };
        self.fields.iter().all(holds) && self.labels.matches(|key| object.label(key))
    }
}

/// What a share's criteria add to the cost of testing one object.
pub(super) fn steps_of_criteria(share: &Share) -> usize {
    share.criteria().map_or(0, |criteria| 4 * criteria.terms())
}
