//! What the cluster shows of each Argo CD that uses a proxy.

mod instance;
mod project;

pub use self::{
    instance::{Instance, Registration},
    project::{Pattern, Project, TEAMS, Target},
};
