//! The two places where the coordinator's pages can be kept.

pub mod postgres;
mod redis;
#[cfg(test)]
mod tests;

pub use self::redis::{Redis, RedisConnection};
