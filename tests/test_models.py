import pytest

from benchloom.tasks.peaks import peak_bytes_per_second, peak_flops


def test_boards_of_one_chip_have_their_own_peaks():
    boards = ["NVIDIA H100 80GB HBM3", "NVIDIA H100 NVL", "NVIDIA H100 PCIe"]
    assert [peak_flops(name, "bfloat16") for name in boards] == [989e12, 835e12, 756e12]
    assert [peak_bytes_per_second(name) for name in boards] == [3350e9, 3900e9, 2000e9]


@pytest.mark.parametrize("name", ["AMD EPYC", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA A10G"])
def test_an_unknown_device_has_no_peak(name):
    assert (peak_flops(name, "float16"), peak_bytes_per_second(name)) == (None, None)
