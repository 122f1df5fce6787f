use super::numbering::ReserveError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DrawError {
    #[error("there is no allocator of that name")]
    Unknown,
    #[error(
        "the allocator serves only the callers that it lists; send one's token as Authorization: Bearer TOKEN"
    )]
    Forbidden,
    #[error("the allocator has no number left up to its max")]
    Exhausted,
    #[error(
        "the allocator was restored from a backup, and must be advanced past the last ID in use"
    )]
    NeedsAdvance,
    #[error("no block of IDs could be reserved in time; the database is slow or unavailable")]
    Unavailable,
    #[error(
        "an allocator with cycle or reset gives out no blocks, since one could outlive its cycle"
    )]
    StartsOver,
    #[error("size must be a whole number from 1 to {0}")]
    BlockSize(u64),
}

impl From<ReserveError> for DrawError {
    fn from(error: ReserveError) -> Self {
        match error {
            ReserveError::Exhausted => Self::Exhausted,
            ReserveError::NeedsAdvance => Self::NeedsAdvance,
        }
    }
}
