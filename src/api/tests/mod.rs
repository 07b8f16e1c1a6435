//! The cases are what kube-apiserver does.

mod headers;
mod options;
mod requests;
mod selectors;
