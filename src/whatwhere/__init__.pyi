from . import stats as stats
from . import world as world
from ._utils.errors import InputError as InputError
from .comparison.checking.check import check as check
from .comparison.compare import areas as areas
from .comparison.compare import compare as compare
from .comparison.networks import dorsal_units as dorsal_units
from .comparison.networks import similarity as similarity
from .comparison.simulation import simulate as simulate
from .datasets.dataset import Dataset as Dataset
from .datasets.load import load_dataset as load_dataset
from .datasets.readers import Reader as Reader
from .datasets.readers import register_reader as register_reader
from .features.extract import extract as extract
from .features.extract import layers as layers
from .fetching.fetch import fetch as fetch
from .models.load import load_model as load_model
from .models.load import register_source as register_source
from .models.model import Features as Features
from .models.model import Model as Model
from .probes.probe import probe as probe
from .results.result import Result as Result
from .results.result import load_result as load_result
from .studies.demo import demo as demo
from .studies.run import study as study
from .training.train import train as train

__version__: str
