//! Sums by item, for the few items of a large catalogue that one row touches.

pub(crate) struct Sums<const N: usize> {
    pub values: Vec<[f32; N]>,
    /// The items whose first value is not zero. It has room for one more than there are items.
    touched: Vec<u32>,
    count: usize,
}

impl<const N: usize> Sums<N> {
    pub fn new(items: usize) -> Self {
        Sums { values: vec![[0.0; N]; items], touched: vec![0; items + 1], count: 0 }
    }

    /// Adds amounts to items. The first of each must be above zero.
    #[inline(always)]
    pub fn add(&mut self, amounts: impl Iterator<Item = (u32, [f32; N])>) {
        let (values, touched, mut count) = (&mut self.values[..], &mut self.touched[..], self.count);
        for (item, amounts) in amounts {
            let sums = values[item as usize];
            values[item as usize] = std::array::from_fn(|i| sums[i] + amounts[i]);
            // Whether an item is new cannot be predicted, so there is no branch on it.
            touched[count] = item;
            count += usize::from(sums[0].to_bits() == 0);
        }
        self.count = count;
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[f32; N])> {
        self.touched[..self.count].iter().map(|&item| (item, &self.values[item as usize]))
    }

    pub fn clear(&mut self) {
        self.touched[..self.count].iter().for_each(|&item| self.values[item as usize] = [0.0; N]);
        self.count = 0;
    }
}

/// The least that may be the first amount of [`Sums::add`].
pub(crate) const TINY: f32 = 1e-12;
