//! The two places where the coordinator's pages can be kept.

pub mod postgres;
mod redis;

pub use self::redis::{Redis, RedisConnection};
