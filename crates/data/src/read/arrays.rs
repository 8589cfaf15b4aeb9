//! Arrow arrays, from a Parquet file or from memory, as cells.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, StringArray, StringViewArray, downcast_integer_array};
use arrow_schema::{DataType, TimeUnit};

use super::{Cells, Kind, Span};
use crate::digits::{eight_places, leading_zeros};
use crate::spelling::uuid;
use crate::time::{DAY, show};
use crate::vectorised::mapped;
use crate::{Error, Result};

/// A column in the form that its `kind` allows. Text is appended to `text`.
pub(super) fn cells(array: &dyn Array, kind: Kind, text: &mut Vec<u8>) -> Result<Cells> {
    let typed = if kind == Kind::Text { None } else { typed(array) };
    typed.map_or_else(|| spell(array, text).map(Cells::Text), Ok)
}

/// A column of numbers or times in its own form, if it is one.
fn typed(array: &dyn Array) -> Option<Cells> {
    fn all<T: ArrowPrimitiveType, V: Copy>(array: &dyn Array, null: V, value: impl Fn(T::Native) -> V) -> Vec<V> {
        let mut values: Vec<V> = array.as_primitive::<T>().values().iter().map(|&x| value(x)).collect();
        if let Some(nulls) = array.nulls() {
            values.iter_mut().zip(nulls).filter(|(_, valid)| !valid).for_each(|(value, _)| *value = null);
        }
        values
    }
    const NULL: i64 = Cells::NULL;
    Some(match array.data_type() {
        DataType::Int32 => Cells::Ints(all::<Int32Type, _>(array, NULL, i64::from)),
        DataType::Int64 => Cells::Ints(all::<Int64Type, _>(array, NULL, |x| x)),
        DataType::Float32 => Cells::Floats(all::<Float32Type, _>(array, f64::NAN, f64::from)),
        DataType::Float64 => Cells::Floats(all::<Float64Type, _>(array, f64::NAN, |x| x)),
        DataType::Date32 => {
            Cells::Times { millis: all::<Date32Type, _>(array, NULL, |x| i64::from(x) * DAY), utc: false }
        }
        DataType::Timestamp(unit, zone) => {
            let millis = match unit {
                TimeUnit::Second => all::<TimestampSecondType, _>(array, NULL, |x| x.saturating_mul(1000)),
                TimeUnit::Millisecond => all::<TimestampMillisecondType, _>(array, NULL, |x| x),
                TimeUnit::Microsecond => all::<TimestampMicrosecondType, _>(array, NULL, |x| x.div_euclid(1000)),
                TimeUnit::Nanosecond => all::<TimestampNanosecondType, _>(array, NULL, |x| x.div_euclid(1_000_000)),
            };
            Cells::Times { millis, utc: zone.is_some() }
        }
        _ => return None,
    })
}

/// Appends a column's values to `text`, and returns their places. A null is empty, and a list is JSON.
pub(super) fn spell(array: &dyn Array, text: &mut Vec<u8>) -> Result<Vec<Span>> {
    let mut spans = spell_all(array, text)?;
    if let Some(nulls) = array.logical_nulls() {
        spans.iter_mut().zip(&nulls).filter(|(_, valid)| !valid).for_each(|(span, _)| *span = Span::default());
    }
    if u32::try_from(text.len()).is_err() {
        return Err(Error::Data(format!("{} rows hold more than 4 GB of text", array.len())));
    }
    Ok(spans)
}

/// The same, but a null gives whatever lies under it.
fn spell_all(array: &dyn Array, text: &mut Vec<u8>) -> Result<Vec<Span>> {
    let rows = 0..array.len();
    let mut each = |value: &dyn Fn(usize) -> String| rows.clone().map(|row| append(text, value(row))).collect();
    Ok(match (array.data_type(), (!array.data_type().is_integer()).then(|| typed(array)).flatten()) {
        // Ids that a data frame turned into floats are whole numbers again.
        (_, Some(Cells::Floats(values))) => {
            each(&|row| if values[row].is_nan() { String::new() } else { values[row].to_string() })
        }
        (_, Some(Cells::Times { millis, utc })) => {
            each(&|row| show(millis[row]).replace('Z', if utc { "Z" } else { "" }))
        }
        (DataType::Null, _) => vec![Span::default(); array.len()],
        (DataType::Boolean, _) => each(&|row| array.as_boolean().value(row).to_string()),
        (DataType::Decimal128(..), _) => each(&|row| array.as_primitive::<Decimal128Type>().value_as_string(row)),
        (DataType::FixedSizeBinary(16), _) => {
            each(&|row| uuid(u128::from_be(bytemuck::pod_read_unaligned(array.as_fixed_size_binary().value(row)))))
        }
        (DataType::List(_), _) => {
            let (lists, mut inner) = (array.as_list::<i32>(), Vec::new());
            let spans = spell(lists.values(), &mut inner)?;
            each(&|row| {
                let spans = &spans[lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize];
                serde_json::Value::from_iter(spans.iter().map(|span| String::from_utf8_lossy(&inner[span.range()])))
                    .to_string()
            })
        }
        (DataType::Dictionary(..), _) if array.as_any_dictionary().values().is_empty() => each(&|_| String::new()),
        (DataType::Dictionary(..), _) => {
            // Spelling each value once pays where they are few.
            if let Some(few) = array.as_dictionary_opt::<Int32Type>().filter(|few| few.values().len() <= array.len())
                && let Some(values) = few.values().as_string_opt::<i32>()
            {
                return Ok(looked_up(few.keys().values(), values, text));
            }
            let (keys, values) = (array.as_any_dictionary().normalized_keys(), array.as_any_dictionary().values());
            let value = bytes_of(values).ok_or_else(|| unreadable(array))?;
            keys.into_iter().map(|key| append(text, value(key))).collect()
        }
        (DataType::Utf8View, _) => views(array.as_string_view(), text),
        _ => downcast_integer_array!(
            array => integers(array.values(), text),
            _ => {
                let value = bytes_of(array).ok_or_else(|| unreadable(array))?;
                rows.map(|row| append(text, value(row))).collect()
            }
        ),
    })
}

fn unreadable(array: &dyn Array) -> Error {
    Error::Data(format!("columns of type {} cannot be read", array.data_type()))
}

#[inline(always)]
fn append(text: &mut Vec<u8>, value: impl AsRef<[u8]>) -> Span {
    text.extend_from_slice(value.as_ref());
    (text.len() - value.as_ref().len()..text.len()).into()
}

/// The values of a column in any of Arrow's layouts for text.
fn bytes_of<'a>(array: &'a dyn Array) -> Option<Box<dyn Fn(usize) -> &'a [u8] + 'a>> {
    macro_rules! values {
        ($array:expr) => {{
            let array = $array;
            Box::new(move |row| array.value(row).as_ref())
        }};
    }
    Some(match array.data_type() {
        DataType::Utf8 => values!(array.as_string::<i32>()),
        DataType::LargeUtf8 => values!(array.as_string::<i64>()),
        DataType::Utf8View => values!(array.as_string_view()),
        DataType::Binary => values!(array.as_binary::<i32>()),
        _ => return None,
    })
}

/// Under a null may lie any key.
fn looked_up(keys: &[i32], values: &StringArray, text: &mut Vec<u8>) -> Vec<Span> {
    let (offsets, first) = (values.value_offsets(), values.value_offsets()[0] as usize);
    let start = append(text, &values.value_data()[first..offsets[values.len()] as usize]).range().start;
    // Short cells are loaded at a fixed width where the text goes on that far.
    text.extend_from_slice(&[0; 16]);
    let place = |offset: i32| start + offset as usize - first;
    let spans = Vec::from_iter(offsets.windows(2).map(|ends| Span::from(place(ends[0])..place(ends[1]))));
    keys.iter().map(|&key| spans.get(key as usize).copied().unwrap_or_default()).collect()
}

/// Short values lie in their views, after the length, so the views themselves can be the text.
fn views(array: &StringViewArray, text: &mut Vec<u8>) -> Vec<Span> {
    let lengths = mapped(array.views(), |&view| view as u32);
    if lengths.iter().any(|&length| length > 12) {
        return (0..array.len()).map(|row| append(text, array.value(row))).collect();
    }
    let first = append(text, array.views().inner().as_slice()).range().start + 4;
    let span = |(row, &length): (usize, &u32)| Span::from(first + 16 * row..first + 16 * row + length as usize);
    lengths.iter().enumerate().map(span).collect()
}

/// Numbers of up to eight digits each stand at the end of a slot, so that none waits for the one before.
fn integers<T: itoa::Integer + TryInto<u32>>(numbers: &[T], text: &mut Vec<u8>) -> Vec<Span> {
    let small = mapped(numbers, |&number| number.try_into().unwrap_or(u32::MAX));
    if small.iter().fold(false, |any, &number| any | (number >= 100_000_000)) {
        return numbers.iter().map(|&number| append(text, itoa::Buffer::new().format(number))).collect();
    }
    let slots = mapped(&small, |&number| eight_places(number));
    let first = append(text, bytemuck::cast_slice(&slots)).range().start;
    let span = |(row, &slot): (usize, &u64)| Span::from(first + 8 * row + leading_zeros(slot)..first + 8 * row + 8);
    slots.iter().enumerate().map(span).collect()
}
