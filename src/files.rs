//! Files as text, and noticing that they were replaced.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// From UTF-8, or from the UTF-16 that PowerShell writes.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Compares contents, since a rename or a symlink swap need not change a time or a size.
#[derive(Default)]
pub struct WatchedFiles(BTreeMap<PathBuf, Option<Vec<u8>>>);

impl WatchedFiles {
    pub fn add(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref();
        self.0.entry(path.to_owned()).or_insert_with(|| std::fs::read(path).ok());
    }

    /// Whether any file differs from the last call.
    pub fn changed(&mut self) -> bool {
        let mut changed = false;
        for (path, known) in &mut self.0 {
            let current = std::fs::read(path).ok();
            changed |= current != *known;
            *known = current;
        }
        changed
    }
}
