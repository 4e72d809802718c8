"""Works that the methods paragraphs cite."""

BAKHTIARI = (
    "Bakhtiari S, Mineault P, Lillicrap T, Pack C, Richards B (2021). The functional "
    "specialization of visual cortex emerges from training parallel pathways with "
    "self-supervised predictive learning. NeurIPS 34."
)
BENJAMINI = (
    "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300."
)
HARRIS = "Harris KD (2020). Nonsense correlations in neuroscience. bioRxiv 2020.11.29.402719."
HILLIS = (
    "Hillis SL (2007). A comparison of denominator degrees of freedom methods for multiple "
    "observer ROC analysis. Statistics in Medicine 26, 596-619."
)
KRIEGESKORTE = (
    "Kriegeskorte N, Mur M, Bandettini P (2008). Representational similarity analysis: connecting "
    "the branches of systems neuroscience. Frontiers in Systems Neuroscience 2, 4."
)
NILI = (
    "Nili H, Wingfield C, Walther A, Su L, Marslen-Wilson W, Kriegeskorte N (2014). A toolbox for "
    "representational similarity analysis. PLoS Computational Biology 10, e1003553."
)
KRIZHEVSKY = (
    "Krizhevsky A (2009). Learning multiple layers of features from tiny images. Technical report, "
    "University of Toronto."
)
ALLEN_NSD = (
    "Allen EJ, St-Yves G, Wu Y, et al. (2022). A massive 7T fMRI dataset to bridge cognitive "
    "neuroscience and artificial intelligence. Nature Neuroscience 25, 116-126."
)
GIFFORD = (
    "Gifford AT, Lahner B, Saba-Sadiya S, et al. (2023). The Algonauts Project 2023 Challenge: How "
    "the Human Brain Makes Sense of Natural Scenes. arXiv:2301.03198."
)
NASELARIS = (
    "Naselaris T, Kay KN, Nishimoto S, Gallant JL (2011). Encoding and decoding in fMRI. "
    "NeuroImage 56, 400-410."
)
SARCH = (
    "Sarch G, Tung HYF, Wang A, Prince J, Tarr M (2023). 3D view prediction models of the dorsal "
    "visual stream. Conference on Cognitive Computational Neuroscience."
)
CHEN = (
    "Chen T, Kornblith S, Norouzi M, Hinton G (2020). A simple framework for contrastive learning "
    "of visual representations. ICML."
)
CARON = (
    "Caron M, Touvron H, Misra I, et al. (2021). Emerging properties in self-supervised vision "
    "transformers. ICCV."
)
DE_VRIES = (
    "de Vries SEJ, Lecoq JA, Buice MA, et al. (2020). A large-scale standardized physiological "
    "survey reveals functional organization of the mouse visual cortex. Nature Neuroscience 23, 138-151."
)
FEICHTENHOFER = (
    "Feichtenhofer C, Fan H, Malik J, He K (2019). SlowFast networks for video recognition. ICCV."
)
