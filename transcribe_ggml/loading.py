"""From a model's name to a network that is ready to run."""

from .checkpoints.cache import CachedGguf, ModelCache
from .checkpoints.packed import map_packed_weights
from .checkpoints.quantize import QuantName
from .checkpoints.resolve import ModelName, open_gguf
from .checkpoints.verify import check_settings
from .errors import ModelError
from .families import family_for
from .families.base import Family
from .ggml import Backend, choose_device
from .nn.network import Network
from .options import LoadOptions


def load_family(options: LoadOptions) -> tuple[Family, ModelCache]:
    device = choose_device(options.device)  # refuses before anything is downloaded
    file = open_gguf(options.model, options.quant)
    device = choose_device(options.device, file.size) if device.is_gpu else device
    kernels = options.kernels if file.is_quantized else "stock"  # whoever asks for floats gets no integer arithmetic
    return load_network(family_for(file), file, Backend(device, options.threads, kernels, options.forms)), file.cache


def load_network[N: Network](kind: type[N], file: CachedGguf, backend: Backend) -> N:
    """Whatever the file lacks shows now, and not in the first transcription."""
    try:
        check_settings(file.metadata)
        network = kind(file, backend)
        graphs = network.graphs()
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{file.name} is not a whole {kind.architecture} model: {cause}; convert it again") from error
    backend.files.append(file.mapped)
    if backend.kernels == "tuned":
        backend.files.append(map_packed_weights(file, graphs, backend.device.instruction_set))
    return network


def prepare(model: ModelName, quant: QuantName | None = None) -> ModelCache:
    """Fills the cache with all that `load` needs on this CPU or on any GPU, and returns the model's part of it."""
    _, cache = load_family(LoadOptions(model, "cpu", quant))
    if cache.is_in_memory:
        raise ModelError(f"{model} was not kept, as the cache cannot be written")
    return cache
