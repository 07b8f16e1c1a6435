//! Control planes as operators have them. A tenant must see no failure that it would not see directly.

mod authorizer;
mod balanced;
mod conversion;
mod goaway;
mod offboarding;
mod quiet;
mod second_etcd;
mod support;
mod throttling;
mod traffic;
