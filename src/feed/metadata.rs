//! The parts of an object's metadata that only a change of share needs. They are read when it happens.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{legible::Legible, object::Object, object_meta};
use crate::api::Encoding;

/// A real kind is a DNS label, but the server takes any text for an owner's.
const MAX_KIND_BYTES: usize = 63;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    /// Not an `Option`, so that a `null` can be found and replaced.
    #[serde(borrow, deserialize_with = "present")]
    annotations: Option<&'a RawValue>,
    owner_references: Option<Vec<Owner>>,
    #[serde(borrow)]
    creation_timestamp: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

impl Object {
    fn read_metadata<T>(&self, read: impl FnOnce(Metadata<'_>, &Legible<'_>) -> T) -> T {
        let source = Legible::new(self.metadata_bytes());
        read(serde_json::from_str(source.text()).unwrap_or_default(), &source)
    }

    pub(super) fn owner_kinds(&self) -> impl Iterator<Item = String> + use<> {
        let kinds = match self.encoding {
            Encoding::Json => {
                let owners = self.read_metadata(|metadata, _| metadata.owner_references);
                owners.into_iter().flatten().map(|owner| owner.kind).collect()
            }
            Encoding::Protobuf => object_meta::owner_kinds(self.metadata_bytes()),
        };
        kinds.into_iter().filter(|kind| kind.len() <= MAX_KIND_BYTES)
    }

    /// For a Table's row, so only in JSON.
    pub(super) fn created(&self) -> Option<jiff::Timestamp> {
        self.read_metadata(|metadata, _| metadata.creation_timestamp?.parse().ok())
    }

    /// With the value `true`. It comes last, and so wins over one of the same key.
    pub(super) fn annotated(&self, key: &'static str) -> Self {
        if self.encoding == Encoding::Protobuf {
            return self.with_metadata(&object_meta::with_annotation(self.metadata_bytes(), key, "true"));
        }
        let member = format!(r#""{key}":"true""#);
        let (range, text) = self.read_metadata(|metadata, source| match metadata.annotations {
            Some(others) if others.get().contains('"') => {
                let brace = source.offset_of(others) + others.get().len() - 1;
                (brace..brace, format!(",{member}"))
            }
            Some(none) => (source.offset_of(none)..source.offset_of(none) + none.get().len(), format!("{{{member}}}")),
            None => (source.text().len() - 1..source.text().len() - 1, format!(r#","annotations":{{{member}}}"#)),
        });
        self.with_metadata_replaced(range, text.as_bytes())
    }
}
