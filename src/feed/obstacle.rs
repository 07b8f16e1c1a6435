//! Why a type has no feed, and for how long.

use std::time::Duration;

use crate::api::Status;

#[derive(Clone, Debug)]
pub enum NoFeed {
    /// A lasting reason, worded to follow "because".
    Uncached(&'static str),
    /// The proxy's own account may not read it.
    Forbidden,
    /// Its CRD changed or went. The next request starts afresh.
    Redefined,
    Unwanted,
    /// Its task panicked.
    Crashed,
    Failed(Status),
}

impl NoFeed {
    /// The reason if it is a lasting one, or else the error to retry after.
    pub fn lasting(&self) -> Result<&'static str, Status> {
        match self {
            Self::Uncached(reason) => Ok(reason),
            Self::Forbidden => Ok("the proxy's own account may not read it"),
            Self::Redefined | Self::Unwanted | Self::Crashed => {
                Err(Status::unavailable("the proxy's watch of it is restarting"))
            }
            Self::Failed(status) => Err(status.clone()),
        }
    }

    /// Worded to follow "because".
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Redefined => "its definition has changed",
            Self::Unwanted => "it is no longer wanted",
            Self::Crashed => "its task has crashed",
            other => other.lasting().unwrap_or("its watch keeps failing"),
        }
    }

    /// How long no new feed is tried.
    pub(super) fn pause(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Redefined | Self::Unwanted => 0,
            Self::Crashed | Self::Failed(_) => 1,
            Self::Uncached(_) | Self::Forbidden => 30,
        })
    }
}
