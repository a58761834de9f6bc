//! The codec against bytes captured from Apache InLong, and against its own inverse.

mod attrs;
mod crypto;
mod inlong_msg;
mod properties;
mod requests;
mod server_replies;
mod vectors;
