//! Names for the generated shop's products. Neighbouring niches share a department.

use super::Shop;

const DEPARTMENTS: [(&str, [&str; 6]); 6] = [
    ("Outdoors", ["Tent", "Sleeping Bag", "Backpack", "Camp Stove", "Hiking Boots", "Headlamp"]),
    ("Kitchen", ["Frying Pan", "Chef's Knife", "Kettle", "Coffee Grinder", "Baking Tray", "Teapot"]),
    ("Electronics", ["Headphones", "Keyboard", "Monitor", "Speaker", "Camera", "Power Bank"]),
    ("Clothing", ["Jacket", "Jeans", "Sweater", "Scarf", "Sneakers", "Raincoat"]),
    ("Children", ["Puzzle", "Building Set", "Picture Book", "Scooter", "Stroller", "Night Light"]),
    ("Garden", ["Watering Can", "Planter", "Pruning Shears", "Hammock", "Bird Feeder", "Hose"]),
];

const STYLES: [&str; 12] = [
    "Classic",
    "Compact",
    "Deluxe",
    "Everyday",
    "Featherweight",
    "Heritage",
    "Modern",
    "Pro",
    "Rugged",
    "Slim",
    "Travel",
    "Vintage",
];
const COLOURS: [&str; 10] = ["Amber", "Black", "Coral", "Green", "Grey", "Indigo", "Ivory", "Navy", "Red", "Teal"];

/// An item's title, category and parent category.
pub(super) fn product(shop: &Shop, item: u32, niche: u32) -> [String; 3] {
    let (department, kinds) = DEPARTMENTS[niche as usize / 6 % DEPARTMENTS.len()];
    let (kind, mut random) = (kinds[niche as usize % 6], shop.random(5, item.into()));
    let (style, colour) =
        (STYLES[random.u32(..STYLES.len() as u32) as usize], COLOURS[random.u32(..COLOURS.len() as u32) as usize]);
    [format!("{style} {colour} {kind} {}", random.u32(100..1000)), kind.to_owned(), department.to_owned()]
}
