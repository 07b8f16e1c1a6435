//! How many objects to ask for in the next page of a list.
//!
//! Each page costs the API server a walk over all objects that follow it, so a large type is far cheaper in few pages.

use crate::feed::wire::PAGE_SIZE;

const MOST_OBJECTS: usize = 20_000;
/// Going by the objects so far. Later ones may be larger, so a list that failed is repeated in small pages.
const MOST_BYTES: usize = 32 << 20;

pub(super) enum PageSize {
    Small,
    Growing { objects: usize, bytes: usize },
}

impl PageSize {
    pub const GROWING: Self = Self::Growing { objects: 0, bytes: 0 };

    pub fn note_object(&mut self, size: usize) {
        if let Self::Growing { objects, bytes } = self {
            (*objects, *bytes) = (*objects + 1, *bytes + size);
        }
    }

    pub fn limit(&self) -> usize {
        let Self::Growing { objects, bytes } = *self else { return PAGE_SIZE };
        let fitting = (MOST_BYTES * objects).checked_div(bytes).unwrap_or(0);
        fitting.min(objects).clamp(PAGE_SIZE, MOST_OBJECTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_double_until_they_are_large_in_bytes_or_in_objects() {
        let limits = |mut size: PageSize, object_bytes| {
            [(); 8].map(|()| {
                let limit = size.limit();
                (0..limit).for_each(|_| size.note_object(object_bytes));
                limit
            })
        };
        assert_eq!(limits(PageSize::GROWING, 100), [500, 500, 1000, 2000, 4000, 8000, 16_000, 20_000]);
        assert_eq!(limits(PageSize::GROWING, 16 << 10), [500, 500, 1000, 2000, 2048, 2048, 2048, 2048]);
        assert_eq!(limits(PageSize::GROWING, 1 << 20), [500; 8]);
        assert_eq!(limits(PageSize::Small, 100), [500; 8]);
    }
}
