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
CONWELL = (
    "Conwell C, Prince JS, Kay KN, Alvarez GA, Konkle T (2024). A large-scale examination of "
    "inductive biases shaping high-level visual representation in brains and machines. Nature "
    "Communications 15, 9383."
)
DUPRE_LA_TOUR = (
    "Dupré la Tour T, Eickenberg M, Nunez-Elizalde AO, Gallant JL (2022). Feature-space selection "
    "with banded ridge regression. NeuroImage 264, 119728."
)
FREEDMAN_LANE = (
    "Freedman D, Lane D (1983). A nonstochastic interpretation of reported significance levels. "
    "Journal of Business and Economic Statistics 1, 292-298."
)
KORNBLITH = (
    "Kornblith S, Norouzi M, Lee H, Hinton G (2019). Similarity of neural network representations "
    "revisited. ICML."
)
KRIEGESKORTE_SEARCHLIGHT = (
    "Kriegeskorte N, Goebel R, Bandettini P (2006). Information-based functional brain mapping. "
    "PNAS 103, 3863-3868."
)
MURPHY = (
    "Murphy A, Zylberberg J, Fyshe A (2024). Correcting biased centered kernel alignment measures "
    "in biological and artificial neural networks. arXiv:2405.01012."
)
NICHOLS = (
    "Nichols TE, Holmes AP (2002). Nonparametric permutation tests for functional neuroimaging: a "
    "primer with examples. Human Brain Mapping 15, 1-25."
)
SASSENHAGEN = (
    "Sassenhagen J, Draschkow D (2019). Cluster-based permutation tests of MEG/EEG data do not "
    "establish significance of effect latency or location. Psychophysiology 56, e13335."
)
SMITH = (
    "Smith MA, Majaj NJ, Movshon JA (2005). Dynamics of motion signaling by neurons in macaque "
    "area MT. Nature Neuroscience 8, 220-228."
)
SONG = (
    "Song L, Smola A, Gretton A, Bedo J, Borgwardt K (2012). Feature selection via dependence "
    "maximization. Journal of Machine Learning Research 13, 1393-1434."
)
WALTHER = (
    "Walther A, Nili H, Ejaz N, Alink A, Kriegeskorte N, Diedrichsen J (2016). Reliability of "
    "dissimilarity measures for multi-voxel pattern analysis. NeuroImage 137, 188-200."
)
SCHAEFER = (
    "Schäfer J, Strimmer K (2005). A shrinkage approach to large-scale covariance matrix "
    "estimation and implications for functional genomics. Statistical Applications in Genetics and "
    "Molecular Biology 4, 32."
)
BANERJEE = (
    "Banerjee SK (1961). On confidence interval for two-means problem based on separate estimates "
    "of variances and tabulated values of t-table. Sankhya A 23, 359-378."
)
