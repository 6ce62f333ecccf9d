"""Parameter files of every version, seen through a symbol that returns its variables as float32."""

import contextlib
import io
import json
import struct
import zipfile

import numpy as np
import pytest

import qfuse

V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
CODES = ["f4", "f8", "f2", "u1", "i4", "i1", "i8", "?", "i2", "u2", "u4", "u8"]
CPU, GPU = struct.pack("<ii", 1, 0), struct.pack("<ii", 2, 3)
ARRAY = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
SPARSE = np.float32([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0], [0, 0, 0]])


def read(path, names):
    nodes = [{"op": "null", "name": name, "inputs": []} for name in names]
    cast = {"op": "Cast", "attrs": {"dtype": "float32"}}
    nodes += [{**cast, "name": f"cast{i}", "inputs": [[i, 0]]} for i in range(len(names))]
    heads = [[len(names) + i, 0] for i in range(len(names))]
    symbol = path.with_name("m-symbol.json")
    symbol.write_text(json.dumps({"nodes": nodes, "heads": heads, "attrs": {"is_np_shape": ["int", 1]}}))
    return dict(zip(names, qfuse.load(symbol, params=path).run({}).values(), strict=True))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m-0000.params"


def assert_holds(path, expected):
    for name, array in read(path, list(expected)).items():
        np.testing.assert_array_equal(array, np.float32(expected[name]), err_msg=name, strict=True)


def shape(sizes):
    return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)


def record(array, version=V2):
    start = {
        0: struct.pack(f"<I{array.ndim}I", array.ndim, *array.shape),
        V1: struct.pack("<I", V1) + shape(array.shape),
    }.get(version, struct.pack("<Ii", version, 0) + shape(array.shape))
    return start + GPU + struct.pack("<i", CODES.index(array.dtype)) + array.tobytes()


def sparse_record(sizes, values, *indices):
    values, indices = np.float32(values), [np.int64(each) for each in indices]
    header = struct.pack("<Ii", V2, len(indices)) + shape(values.shape) + shape(sizes) + CPU + struct.pack("<i", 0)
    header += b"".join(struct.pack("<i", 6) + shape(each.shape) for each in indices)
    return header + b"".join(each.tobytes() for each in [values, *indices])


def listed(records, names=(), count=None):
    start = struct.pack("<QQQ", 0x112, 0, len(records) if count is None else count)
    spelt = [struct.pack("<Q", len(name)) + name.encode() for name in names]
    return start + b"".join(records) + struct.pack("<Q", len(names)) + b"".join(spelt)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def archive(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as file:
        for name, contents in members.items():
            with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(contents if isinstance(contents, bytes) else npy(contents))
    return stream.getvalue()


def test_files_that_mxnet_writes(mxnet, path):
    dense = {name: ARRAY.astype(name) for name in ["float32", "float64", "float16", "uint8", "int8", "int32", "int64"]}
    code = """
        arrays = {f"arg:{name}": mx.nd.array(array, dtype=array.dtype) for name, array in dense.items()}
        arrays["aux:bfloat16"] = mx.nd.amp_cast(arrays["arg:float32"], dtype=np.dtype([("bfloat16", np.uint16)]))
        for kind in ("csr", "row_sparse"):
            arrays[kind] = mx.nd.array(sparse).tostype(kind)
            arrays[f"empty_{kind}"] = mx.nd.sparse.zeros(kind, sparse.shape)
        mx.nd.save(path, arrays)
    """
    mxnet.execute(code, dense=dense, sparse=SPARSE, path=path)
    sparse = {"csr": SPARSE, "row_sparse": SPARSE, "empty_csr": 0 * SPARSE, "empty_row_sparse": 0 * SPARSE}
    assert_holds(path, {**dense, **sparse, "bfloat16": ARRAY})

    arrays = {"scalar": np.array(2.5, np.float32), "empty": np.zeros((2, 0), np.float32), "flags": ARRAY > 9}
    code = "with mx.np_shape(): mx.nd.save(path, {k: mx.nd.array(a, dtype=a.dtype) for k, a in arrays.items()})"
    mxnet.execute(code, arrays=arrays, path=path)
    assert struct.unpack_from("<I", path.read_bytes(), 24) == (V3,)
    assert_holds(path, arrays)


@pytest.mark.parametrize("name", ["gluon_mlp.params", "legacy_ndarray.v0", "sparse_mlp.params"])
def test_real_files(mxnet, shared_data, path, name):
    path.write_bytes((shared_data / "mxnet/formats" / name).read_bytes())
    arrays = mxnet.execute("result = mx.nd.load(path)", path=path)
    named = arrays.items() if isinstance(arrays, dict) else ((f"arr_{i}", array) for i, array in enumerate(arrays))
    assert len(arrays) >= 4
    assert_holds(path, {name.split(":")[-1]: array for name, array in named})


@pytest.mark.parametrize("version", [0, V1, V2, V3])
def test_every_version_and_type_between_placeholders(path, version):
    placeholder = {0: b"", V1: struct.pack("<I", V1)}.get(version, struct.pack("<Ii", version, -1))
    placeholders = [placeholder + struct.pack("<i", -1), placeholder + shape([2, -1])] if version == V3 else []
    placeholders = placeholders or [placeholder + shape([])] * 2
    arrays = {code: ARRAY.astype(code) for code in CODES}
    records = [placeholders[0], *(record(array, version) for array in arrays.values()), placeholders[1]]
    path.write_bytes(listed(records, ["first", *arrays, "last"]))
    assert_holds(path, arrays)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_archives_of_mxnet_2(path, compression):
    halves = npy((ARRAY.view(np.uint32) >> 16).astype(np.uint16)).replace(b"<u2", b"<b2")
    csr = {
        "data": np.float32([1, 2, 3]),
        "indices": [0, 2, 1],
        "indptr": [0, 0, 2, 2, 3, 3],
        "format": np.bytes_("csr"),
    }
    rows = {"data": SPARSE[[1, 3]], "indices": [1, 3], "format": np.bytes_("row_sparse")}
    members = {"arg:fc.weight": ARRAY, "aux:a/b": np.asfortranarray(ARRAY), "halves": halves}
    for folder, parts in {"arg:csr": csr, "rows": rows}.items():
        members |= {f"{folder}/{part}": array for part, array in {**parts, "shape": SPARSE.shape}.items()}
    path.write_bytes(archive(members, compression))
    assert_holds(path, {"fc.weight": ARRAY, "a/b": ARRAY, "halves": ARRAY, "csr": SPARSE, "rows": SPARSE})

    path.write_bytes(npy(ARRAY))
    assert_holds(path, {"arr_0": ARRAY})


DAMAGED = {
    "is empty": b"",
    "not an MXNet parameter file": b'{"nodes": []}',
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "array 4 of 18446744073709551615: it is truncated": listed([record(ARRAY)], count=2**64 - 1),
    "2 names for 1 arrays": listed([record(ARRAY)], ["a", "b"]),
    "two arrays 'w'": listed([record(ARRAY)] * 2, ["arg:w", "aux:w"]),
    "claims 1000000 axes": listed([struct.pack("<I", 10**6)]),
    "4000000000000 more bytes": listed([record(ARRAY).replace(shape(ARRAY.shape), shape([10**4] * 3))]),
    "overflows": listed([record(ARRAY).replace(shape(ARRAY.shape), shape([2**40] * 3))]),
    "negative size": listed([record(ARRAY).replace(shape(ARRAY.shape), shape([2, -3, 4]))]),
    "no element type number 13": listed([record(ARRAY).replace(GPU + bytes(4), GPU + struct.pack("<i", 13))]),
    "storage type 3": listed([struct.pack("<Ii", V2, 3)]),
    "no row 5": listed([sparse_record([5, 2], [[1, 2]], [5])]),
    "is not 2 rows": listed([sparse_record([5, 2], [[1, 2]], [0, 1])]),
    "no column -1": listed([sparse_record([1, 2], [1], [0, 1], [-1])]),
    "starts of its rows": listed([sparse_record([2, 2], [1], [0, 9, 1], [0])]),
    "too many for a file of this size": listed([sparse_record([10**10, 2], [[1, 2]], [0])]),
    "no array 'w/shape'": archive({"w/format": np.bytes_("csr"), "w/indices": [0]}),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damaged_files_are_refused(path, cause):
    path.write_bytes(DAMAGED[cause])
    with pytest.raises(qfuse.Error, match=rf"{path.name}: .*{cause}"):
        read(path, ["w"])


def test_any_cut_is_refused_and_no_changed_byte_crashes(path):
    records = [record(ARRAY[0, 0], 0), sparse_record([2, 2], [1], [0, 0, 1], [1]), sparse_record([3, 1], [[1]], [2])]
    whole = listed(records, ["w", "csr", "rows"])
    for at in range(4, len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(qfuse.Error, match="truncated"):
            read(path, ["w"])
        path.write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        with contextlib.suppress(qfuse.Error):
            read(path, ["w"])
