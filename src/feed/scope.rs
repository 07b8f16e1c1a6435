//! The permission that reading a feed takes.

use std::{ops::Deref, sync::Arc};

use crate::rbac::Share;

/// A share that has been authorized.
#[derive(Clone)]
pub struct Scope(Arc<Share>);

/// The only source of scopes. There is one, and `access` owns it, so a forgotten check does not compile.
pub struct Issuer(pub(super) ());

impl Issuer {
    #[expect(clippy::unused_self, reason = "having the issuer is the point")]
    pub fn issue(&self, share: Arc<Share>) -> Scope {
        Scope(share)
    }
}

impl Scope {
    /// The same for scopes that were issued from one view.
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The same set of objects, without the permission to read them.
    pub fn share(&self) -> Arc<Share> {
        self.0.clone()
    }
}

impl Deref for Scope {
    type Target = Share;

    fn deref(&self) -> &Share {
        &self.0
    }
}
