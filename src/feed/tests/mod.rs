mod protobuf;
mod store;
mod wire;
