//! Whether a response may send.

use std::sync::Arc;

use crate::{
    access::{Access, Lease},
    stream::Control,
};

/// Each delivery reads it, so it is small and points at little.
pub struct Gate {
    pub control: Arc<Control>,
    /// Only an open stream has it.
    pub access: Option<Arc<Access>>,
    pub doubted: Box<[Arc<Lease>]>,
}

impl Gate {
    pub fn is_open_stream(&self) -> bool {
        self.access.is_some()
    }

    /// Whether data has to wait, because the stream's right to it cannot be confirmed.
    pub fn must_hold(&self) -> bool {
        self.access.as_ref().is_some_and(|access| self.control.is_held() || access.is_holding())
            || self.doubted.iter().any(|lease| lease.must_hold())
    }
}
